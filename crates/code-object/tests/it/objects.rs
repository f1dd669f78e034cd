use code_object::{ReadError, WriteError, encode, read, read_for, write, write_module};
use gpu_arch::{Processor, Target};
use isa::{ArgType, DescriptorField, KernelDescription, Module, Program};

use crate::parse;

fn kernel(name: &str, target: Target) -> Program {
    let code = "top: v_add_f32 v1, 0x1234, v0\ns_cbranch_scc1 top\ns_endpgm";
    let mut program = parse(target.processor(), code);
    let mut kernel = KernelDescription::new(name, target);
    kernel.add_argument("out", ArgType::Pointer);
    kernel.set_workgroup_size([64, 2, 1]);
    kernel.descriptor.set_registers(20, 32, 0).set(DescriptorField::GroupSegmentFixedSize, 4096);
    (program.target, program.kernel) = (target, Some(kernel));
    program
}

#[test]
fn kernels_come_back_as_written() {
    let plain = Processor::ALL.iter().map(|&processor| processor.into());
    for target in plain.chain(["gfx90a:sramecc+:xnack-".parse().unwrap()]) {
        let module = Module::new(target, vec![kernel("b", target), kernel("a", target)]);
        // An odd offset shows that the bytes need no alignment.
        let shifted = [vec![0], write_module(&module).unwrap()].concat();
        let again = read(&shifted[1..]).unwrap();
        assert_eq!((again.target, again.programs.len()), (target, 2));
        for (before, after) in module.programs.iter().zip(&again.programs) {
            assert_eq!(encode(before), encode(after));
            let [before, after] = [before, after].map(|program| program.kernel.as_ref().unwrap());
            assert_eq!((&after.name, &after.arguments), (&before.name, &before.arguments));
            assert_eq!(after.workgroup_size, Some([64, 2, 1]));
            assert_eq!((after.descriptor.vgprs(), after.descriptor.lds_bytes()), (32, 4096));
            assert!(after.descriptor.sgprs() >= 20);
        }
    }
}

#[test]
fn refuses_kernels_that_could_not_be_loaded() {
    let target = Processor::Gfx942.into();
    let twins = Module::new(target, vec![kernel("a", target), kernel("a", target)]);
    assert_eq!(write_module(&twins), Err(WriteError::KernelName("a".into())));
    assert_eq!(write(&kernel("a\0b", target)), Err(WriteError::KernelName("a\0b".into())));
    assert_eq!(write(&parse(Processor::Gfx942, "s_endpgm")), Err(WriteError::NotAKernel));
    let mut greedy = kernel("a", target);
    greedy.kernel.as_mut().unwrap().descriptor.set(DescriptorField::NextFreeVgpr, 513);
    let message = write(&greedy).unwrap_err().to_string();
    assert_eq!(message, "kernel `a`: .amdhsa_next_free_vgpr is 513, but must be from 0 to 512");
}

#[test]
fn names_what_it_cannot_read() {
    let good = write(&kernel("a", Processor::Gfx942.into())).unwrap();
    let patched = |at: usize, byte| read(&[&good[..at], &[byte], &good[at + 1..]].concat());
    assert_eq!(read(b"s_endpgm"), Err(ReadError::NotACodeObject));
    assert!(matches!(read(b"__CLANG_OFFLOAD_BUNDLE__"), Err(ReadError::Corrupt(_))));
    assert_eq!(patched(18, 62), Err(ReadError::NotACodeObject));
    assert_eq!(patched(8, 1), Err(ReadError::Version(3)));
    assert_eq!(patched(48, 0x36), Err(ReadError::Processor(0x36)));
}

#[test]
fn truncated_or_corrupt_objects_never_panic() {
    let mut rng = fastrand::Rng::with_seed(6);
    for processor in [Processor::Gfx942, Processor::Gfx1250] {
        let good = write(&kernel("a", processor.into())).unwrap();
        assert!((0..good.len()).all(|length| read(&good[..length]).is_err()));
        let mut refused = 0;
        for _ in 0..1500 {
            let mut bad = good.clone();
            for _ in 0..rng.usize(1..6) {
                let (at, length) = (rng.usize(..bad.len() - 8), [1, 1, 4, 8][rng.usize(..4)]);
                bad[at..at + length].fill([0, 0xff, rng.u8(..)][rng.usize(..3)]);
            }
            // Whatever is read must be safe to print and write, too.
            match read(&bad) {
                Ok(module) => {
                    drop((write_module(&module), module.programs.first().map(Program::to_string)))
                }
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 300, "only {refused} were refused");
    }
}

#[test]
fn random_code_never_panics() {
    let mut rng = fastrand::Rng::with_seed(6);
    for &processor in Processor::ALL {
        let decodes = |_: &usize| {
            let code = rng.u128(..).to_le_bytes();
            let program = code_object::decode(processor.into(), &code[..4 * rng.usize(1..=4)]);
            program.is_ok_and(|program| !program.to_string().is_empty() && encode(&program).is_ok())
        };
        assert!((0..20_000).filter(decodes).count() > 100);
    }
}

const BUNDLE: &[u8] = include_bytes!("../data/table.hipfb");

#[test]
fn a_bundle_gives_the_code_object_that_is_asked_for() {
    let choice = Err(ReadError::Bundle("gfx942, gfx1201, gfx1250".into()));
    assert_eq!([read(BUNDLE), read_for(BUNDLE, Some(Processor::Gfx90a))], [choice.clone(), choice]);
    for processor in [Processor::Gfx942, Processor::Gfx1201, Processor::Gfx1250] {
        assert_eq!(read_for(BUNDLE, Some(processor)).unwrap().target.processor(), processor);
    }
    for length in (0..BUNDLE.len()).step_by(61) {
        assert!(read_for(&BUNDLE[..length], Some(Processor::Gfx1250)).is_err());
    }
}

/// The numbers are those of LLVM's AMDGPU user guide.
#[test]
fn generic_targets_and_early_revisions_keep_their_names() {
    for (name, machine, processor) in [
        ("gfx940", 0x40, Processor::Gfx942),
        ("gfx941:xnack-", 0x4b, Processor::Gfx942),
        ("gfx9-4-generic", 0x5f, Processor::Gfx950),
        ("gfx12-generic", 0x59, Processor::Gfx1201),
    ] {
        let text = kernel("a", processor.into()).to_string().replace(processor.name(), name);
        let object = write_module(&isa::parse(&text).unwrap()).unwrap();
        assert_eq!(object[48], machine);
        let module = read_for(&object, Some(processor)).unwrap();
        assert_eq!(
            (module.named_target().to_string(), module.target.processor()),
            (name.into(), processor)
        );
        assert!(matches!(
            read_for(&object, Some(Processor::Gfx90a)),
            Err(ReadError::OtherProcessor { .. })
        ));
    }
}
