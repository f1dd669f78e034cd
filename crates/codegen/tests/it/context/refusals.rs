//! What `finish` says about kernels that cannot be built.

use codegen::{BufferAccess, Context, Error, Options, Resource, Scheduler};
use gpu_arch::{
    Processor,
    RegisterFile::{Accumulator, Scalar, Vector},
};
use isa::{Dependency, Instruction, Register, VirtualRegister, operands};

fn refusal(processor: Processor, build: impl FnOnce(&mut Context)) -> Error {
    let mut ctx = Context::for_target(processor, "k", Options::default());
    build(&mut ctx);
    ctx.finish().unwrap_err()
}

/// Keeps `count` values of eight registers live at once.
fn crowd(ctx: &mut Context, count: usize) {
    let values: Vec<_> = (0..count).map(|_| ctx.named_register("fragments", Vector, 8)).collect();
    values.iter().for_each(|&value| ctx.fill(value, 1));
    values.iter().for_each(|&value| ctx.copy(value.part(0, 1), value.part(1, 1)));
}

#[test]
fn exhaustion_names_the_file_the_excess_and_what_is_live() {
    let error = refusal(Processor::Gfx942, |ctx| {
        ctx.set_workgroup_size([1024, 1, 1]);
        crowd(ctx, 17);
    });
    assert!(matches!(error, Error::LimitExceeded { resource: Resource::Registers(Vector), .. }));
    assert_eq!(
        error.to_string(),
        "out of VGPRs: 136 are live at once and a wave has 128 (with 16 in a workgroup), so 8 too \
         many; live: 136 for fragments"
    );
}

#[test]
fn a_failed_kernel_leaves_a_listing_of_how_far_it_got() {
    let mut ctx = Context::for_target(Processor::Gfx942, "k", Options::default());
    crowd(&mut ctx, 33);
    let (result, diagnostics) = ctx.finish_with_diagnostics();
    assert!(matches!(result, Err(Error::LimitExceeded { .. })));
    assert_eq!(diagnostics.listing.lines().count(), 256);
    assert_eq!(diagnostics.liveness.lines().count(), 256);
}

#[test]
fn requests_beyond_the_target_are_unsupported() {
    let builds: [fn(&mut Context); 3] = [
        |ctx| ctx.op("v_mfma_f32_16x16x16_f16", &[]),
        |ctx| _ = ctx.register(Accumulator, 4),
        |ctx| {
            let descriptor = ctx.register(Scalar, 4);
            ctx.buffer_load_to_lds(4, BufferAccess::new(descriptor), isa::Operand::lds(0, 4));
        },
    ];
    for build in builds {
        assert!(matches!(refusal(Processor::Gfx1201, build), Error::Unsupported(_)));
    }
    let badly_named = Context::for_target(Processor::Gfx942, "a b\n", Options::default());
    assert!(matches!(badly_named.finish(), Err(Error::Unsupported(_))));
    let error = refusal(Processor::Gfx942, |ctx| ctx.set_workgroup_size([0, 1, 1]));
    assert!(matches!(error, Error::LimitExceeded { resource: Resource::WorkgroupSize, .. }));
}

#[test]
fn faults_of_the_emitter_name_their_cause() {
    type Build = fn(&mut Context);
    let cases: [(&str, Build); 17] = [
        ("`lost` is read, but never written", |ctx| {
            let lost = ctx.named_register("lost", Scalar, 1);
            ctx.copy(Register::M0, lost);
        }),
        ("no part of a value", |ctx| ctx.copy(VirtualRegister::new(99, Scalar, 1), 0)),
        ("no part of a value", |ctx| {
            let pair = ctx.register(Scalar, 2);
            ctx.copy(pair.part(2, 1), 0);
        }),
        ("1 to 255", |ctx| _ = ctx.register(Vector, 300)),
        ("never placed", |ctx| {
            let label = ctx.label("nowhere");
            ctx.jump(label);
        }),
        ("placed twice", |ctx| {
            let label = ctx.label("twice");
            ctx.place(label);
            ctx.place(label);
        }),
        ("edge of a Branch lock", |ctx| {
            let label = ctx.label("outside");
            ctx.locked(Dependency::Branch, |ctx| ctx.jump(label));
            ctx.place(label);
        }),
        ("cannot write", |ctx| ctx.op("s_mov_b32", &operands![Register::SCC, 1])),
        ("takes 3 operands", |ctx| ctx.op("s_add_u32", &operands![Register::M0, 1])),
        ("gfx1201's table", |ctx| {
            ctx.emit(Instruction::new(Processor::Gfx1201.opcode("s_endpgm").unwrap(), &[]));
        }),
        ("hold arguments or ids", |ctx| {
            let id = ctx.workitem_id();
            ctx.copy(Register::vgpr(0, 1), id);
        }),
        ("nest them", |ctx| ctx.locked(Dependency::Scc, |ctx| ctx.locked(Dependency::M0, |_| {}))),
        ("nothing is locked", |ctx| ctx.emit(Instruction::unlock(None))),
        ("innermost lock is M0", |ctx| {
            ctx.emit_all([Instruction::lock(Dependency::M0), Instruction::unlock(Dependency::Vcc)]);
        }),
        ("ends under a Scc lock", |ctx| ctx.emit(Instruction::lock(Dependency::Scc))),
        ("needs a Scc lock", |ctx| {
            ctx.stream(|ctx| ctx.op("s_addc_u32", &operands![Register::M0, 0, 0]));
        }),
        ("needs a Branch lock", |ctx| {
            let label = ctx.label("inside");
            ctx.stream(|ctx| ctx.place(label));
        }),
    ];
    for (cause, build) in cases {
        let error = refusal(Processor::Gfx942, build);
        assert!(
            matches!(&error, Error::Internal(text) if text.contains(cause)),
            "{cause}: {error}"
        );
    }
}

#[test]
fn a_kernel_of_countless_loops_is_refused() {
    let error = refusal(Processor::Gfx942, |ctx| {
        for index in 0..1000 {
            let (value, top) = (ctx.register(Vector, 200), ctx.label(&format!("top{index}")));
            ctx.copy(value.part(0, 1), 0);
            ctx.place(top);
            ctx.copy(value.part(1, 1), value.part(0, 1));
            ctx.branch_if(codegen::Condition::Scc, top);
        }
    });
    assert!(
        matches!(error, Error::LimitExceeded { resource: Resource::KernelSize, .. }),
        "{error}"
    );
}

#[test]
fn choices_are_read_as_people_spell_them() {
    for spelling in ["round-robin", "RoundRobin", " ROUND_ROBIN\r"] {
        assert_eq!(spelling.parse(), Ok(Scheduler::RoundRobin));
    }
    let error = "fastest".parse::<Scheduler>().unwrap_err().to_string();
    assert!(error.contains("`fastest`") && error.contains("priority"), "{error}");
}
