//! `Context::finish` alone: under each policy, and at ten times the length.

use criterion::{BatchSize, Criterion, Throughput};
use wavesmith::{
    Processor,
    codegen::{BufferAccess, Context, LdsAccess, Options, Scheduler},
    gpu_arch::RegisterFile::{Accumulator, Vector},
    isa::{ArgType, operands},
};

const INSTRUCTIONS_PER_STEP: u64 = 10;

/// One straight block that loads, stages, multiplies, converts and stores, `steps` times.
fn kernel(scheduler: Scheduler, steps: u64) -> Context {
    let mut options = Options::default();
    options.scheduler = scheduler;
    let mut ctx = Context::for_target(Processor::Gfx942, "steps", options);
    let (base, lane) = (ctx.argument("data", ArgType::Pointer), ctx.workitem_id());
    let at = BufferAccess::new(ctx.buffer_descriptor(base, 4096)).voffset(lane);
    for _ in 0..steps {
        let [loaded, fragment, result] = [4, 4, 2].map(|dwords| ctx.register(Vector, dwords));
        let sums = ctx.register(Accumulator, 4);
        ctx.buffer_load(loaded, 16, at.memory(0));
        ctx.lds_write(loaded, 16, &LdsAccess::new(lane));
        ctx.lds_read(fragment, 16, &LdsAccess::new(lane));
        let (a, b) = (fragment.part(0, 2), fragment.part(2, 2));
        ctx.op("v_mfma_f32_16x16x16_f16", &operands![sums, a, b, 0]);
        ctx.op("v_mfma_f32_16x16x16_f16", &operands![sums, b, a, sums]);
        ctx.copy(result, sums.part(0, 2));
        ctx.op("v_mul_f32", &operands![result.part(0, 1), 2.0, result.part(0, 1)]);
        ctx.op("v_mul_f32", &operands![result.part(1, 1), 2.0, result.part(1, 1)]);
        ctx.buffer_store(result, 8, at.memory(1));
    }
    ctx
}

fn scheduling(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("schedule");
    let policies = Scheduler::ALL.iter().map(|&scheduler| (scheduler, 400));
    for (scheduler, steps) in policies.chain([(Scheduler::default(), 4000)]) {
        let instructions = steps * INSTRUCTIONS_PER_STEP;
        group.throughput(Throughput::Elements(instructions));
        group.bench_function(format!("{scheduler}/{instructions}"), |bencher| {
            let finish = |ctx: Context| ctx.finish().unwrap();
            bencher.iter_batched(|| kernel(scheduler, steps), finish, BatchSize::PerIteration);
        });
    }
    group.finish();
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    scheduling(&mut criterion);
    criterion.final_summary();
}
