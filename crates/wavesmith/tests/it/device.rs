//! The caller's own streams, pointers and workspace, on the stand-in HIP runtime.

#![allow(unsafe_code, reason = "launching is unsafe")]

use std::thread;

use stand_in_hip::{Counts, counts};
use wavesmith::{ArgValues, Hip, Kernel, Settings, codegen::Options, context_for};

#[path = "../../examples/launch.rs"]
#[allow(dead_code, reason = "its `main` looks for a real GPU")]
mod example;

fn hip() -> Hip {
    unsafe { Hip::load_from(stand_in_hip::library()) }.unwrap()
}

#[test]
fn the_example_multiplies() {
    assert_eq!(example::dot(&hip().device(5).unwrap(), &[1, -2, 3], &[4, 5, 6]).unwrap(), 12);
}

#[test]
fn a_context_takes_its_devices_target() {
    let target =
        |device| context_for(&device, "k", Options::default()).unwrap().target().to_string();
    assert_eq!(target(hip().default_device().unwrap()), "gfx942:sramecc+:xnack-");
    assert_eq!(target(hip().device(6).unwrap()), "gfx1250");
}

#[test]
fn threads_share_a_kernel_and_a_launch_neither_allocates_nor_waits() {
    const K: u16 = 200;
    let gpu = hip().device(2).unwrap();
    let settings =
        Settings::parse("arch = 'gfx90a'\ntype = 'f32'\ntile = '64x64x16'\nsplit_k = 2").unwrap();
    let gemm = Kernel::generate(settings.spec().unwrap()).unwrap().load(&gpu).unwrap();
    let floats = |values: &mut dyn Iterator<Item = f32>| {
        gpu.upload(&values.flat_map(f32::to_le_bytes).collect::<Vec<_>>()).unwrap()
    };
    let a = floats(&mut (1..=K).map(f32::from));
    let dot_with = |factor: f32| {
        let (b, d, stream) = (
            floats(&mut (0..K).map(|_| factor)),
            gpu.allocate(4, 0xff).unwrap(),
            gpu.create_stream().unwrap(),
        );
        let mut values = ArgValues::new().with("m", 1).with("n", 1).with("k", u32::from(K));
        let mut workspaces = Vec::new();
        for size in gemm.workspace_sizes(&values).unwrap() {
            values = values.with_pointer(
                &size.parameter,
                workspaces.push_mut(gpu.allocate(size.bytes, 0).unwrap()).address(),
            );
        }
        let values = values
            .with_pointer("a", a.address())
            .with_pointer("b", b.address())
            .with_pointer("d", d.address());
        let before = counts();
        unsafe { gemm.launch(&stream, &values) }.unwrap();
        assert_eq!(counts(), Counts { launches: before.launches + 1, ..before });
        stream.synchronize().unwrap();
        // 1 + 2 + … + 200
        assert_eq!(d.download().unwrap(), (20_100.0 * factor).to_le_bytes());
    };
    thread::scope(|scope| {
        [1.0, 2.0, -3.0].into_iter().for_each(|factor| drop(scope.spawn(move || dot_with(factor))))
    });
}
