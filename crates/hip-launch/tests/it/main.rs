//! The launch path, against the stand-in runtime.

#![allow(unsafe_code, reason = "launching is unsafe")]

use std::{thread, time::Duration};

use gpu_arch::Processor;
use hip_launch::{Device, Function, Hip, HipError};
use stand_in_hip::{DEVICES, LAUNCH_MILLISECONDS, UNSUPPORTED_DEVICE, counts};

/// `x[64 * workgroup + lane] += increment`.
const ADD: &str = "
add:
    s_load_dwordx2 s[4:5], s[0:1], 0
    s_load_dword s6, s[0:1], 8
    v_lshl_or_b32 v0, s2, 6, v0
    v_lshlrev_b32 v0, 2, v0
    s_waitcnt lgkmcnt(0)
    global_load_dword v1, v0, s[4:5]
    s_waitcnt vmcnt(0)
    v_add_u32 v1, s6, v1
    global_store_dword v0, v1, s[4:5]
    s_endpgm
.amdhsa_kernel add
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_kernarg_size 12
    .amdhsa_next_free_vgpr 2
    .amdhsa_next_free_sgpr 7
    .amdhsa_accum_offset 4
.end_amdhsa_kernel";

/// The stand-in's gfx90a, which is not any thread's current device.
const GFX90A: u32 = 2;

fn hip() -> Hip {
    unsafe { Hip::load_from(stand_in_hip::library()) }.unwrap()
}

fn load(device: &Device, name: &str) -> Result<Function, HipError> {
    let module = isa::parse(&format!(".amdgcn_target \"amdgcn-amd-amdhsa--gfx90a\"{ADD}")).unwrap();
    unsafe { device.load(&code_object::write_module(&module).unwrap(), name) }
}

fn arguments(address: u64, increment: u32) -> Vec<u8> {
    [&address.to_le_bytes()[..], &increment.to_le_bytes()].concat()
}

fn words(values: impl Iterator<Item = u32>) -> Vec<u8> {
    values.flat_map(u32::to_le_bytes).collect()
}

#[test]
fn devices_are_listed_with_their_targets() {
    let devices = hip().devices().unwrap();
    assert_eq!(devices.iter().map(Device::target_id).collect::<Vec<_>>(), DEVICES);
    assert_eq!(
        hip().default_device().unwrap().to_string(),
        "device 0: wavesim stand-in (gfx942:sramecc+:xnack-)"
    );
    assert_eq!(devices[5].target().unwrap().processor(), Processor::Gfx1201);
    assert!(
        devices[UNSUPPORTED_DEVICE as usize].target().unwrap_err().to_string().contains("gfx1030")
    );
    assert_eq!(hip().device(9).unwrap_err(), HipError::NoSuchDevice { index: 9, count: 9 });
}

#[test]
fn a_kernel_runs_and_is_timed_and_everything_is_released() {
    let hip = hip();
    let (before, device) = (counts(), hip.device(GFX90A).unwrap());
    {
        let (add, stream) = (load(&device, "add").unwrap(), device.create_stream().unwrap());
        let x = device.upload(&words(0..128)).unwrap();
        let launch =
            |grid| unsafe { add.launch(&stream, grid, [64, 1, 1], 0, &arguments(x.address(), 5)) };
        let time = stream
            .time(|| [[2, 1, 1], [0, 1, 1], [2, 1, 1]].into_iter().try_for_each(launch))
            .unwrap();
        stream.synchronize().unwrap();
        assert_eq!(x.download().unwrap(), words(10..138));
        assert_eq!(time, Duration::from_millis(2 * u64::from(LAUNCH_MILLISECONDS)));
        assert_eq!(counts().live, before.live + 3);
    }
    assert_eq!((counts().live, hip.default_device().unwrap().index()), (before.live, 0));
}

#[test]
fn threads_launch_on_borrowed_streams_without_allocating_or_waiting() {
    let device = hip().device(GFX90A).unwrap();
    let (add, x) = (load(&device, "add").unwrap(), device.allocate(4 * 256, 0).unwrap());
    let streams = [(); 4].map(|()| device.create_stream().unwrap());
    thread::scope(|scope| {
        for (index, owner) in (0..).zip(&streams) {
            let (device, add, kernarg) =
                (&device, &add, arguments(x.address() + 256 * u64::from(index), index));
            scope.spawn(move || {
                let stream = unsafe { device.borrow_stream(owner.as_raw()) };
                (0..3).for_each(|_| {
                    unsafe { add.launch(&stream, [1; 3], [64, 1, 1], 0, &kernarg) }.unwrap()
                });
                drop(stream);
                assert_eq!(counts(), stand_in_hip::Counts { launches: 3, ..Default::default() });
            });
        }
    });
    streams.iter().for_each(|stream| stream.synchronize().unwrap());
    assert_eq!(x.download().unwrap(), words((0..256).map(|word| 3 * (word / 64))));
}

#[test]
fn failures_name_their_cause_and_leak_nothing() {
    let hip = hip();
    let (before, device) = (counts().live, hip.device(GFX90A).unwrap());
    let faulting = || {
        let (add, stream) = (load(&device, "add")?, device.default_stream());
        unsafe { add.launch(&stream, [1; 3], [64, 1, 1], 0, &arguments(0, 1)) }?;
        stream.synchronize()
    };
    let errors = [
        (load(&hip.device(0).unwrap(), "add").map(drop), "hipModuleLoadData failed with error 209"),
        (
            load(&device, "sub").map(drop),
            "hipModuleGetFunction failed with error 500: named symbol not found",
        ),
        (device.allocate(1 << 50, 0).map(drop), "hipMalloc failed with error 2: out of memory"),
        (
            device.allocate(8, 0).unwrap().write(5, &[0; 4]),
            "4 bytes at offset 5 do not fit a buffer of 8",
        ),
        (faulting(), "hipStreamSynchronize failed with error 719"),
        (unsafe { Hip::load_from("no-such-libamdhip64.so") }.map(drop), "or use the simulator"),
    ];
    for (result, message) in errors {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(counts().live, before);
}
