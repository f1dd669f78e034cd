//! Waits and hazards. Targets: `peek` and `observe` in 100 ns each, and `settle` in 1 ms for 5,000
//! instructions. `check` should have the same throughput at every length.

use std::hint::black_box;

use criterion::{BatchSize, Criterion, Throughput};
use wavesmith::{
    gpu_arch::Processor,
    isa::{InstructionStatus, ParseError, ParseOptions, Program},
    sched_observers::{HazardObserver, Observer, Strictness, WaitcntObserver, check, settle},
};

/// 5,000 instructions: a pipelined matrix loop of 1,000 between a prologue and an epilogue.
fn gemm_like() -> Result<Program, ParseError> {
    let pipelined = (0..125).map(|step| {
        let (fragment, staged) = (16 + step % 16 * 4, 96 + step % 16 * 4);
        let mfmas = (0..5).map(|index| {
            let (sum, a) = ((step * 5 + index) % 64 * 4, 16 + (step + 8) % 16 * 4);
            format!(
                "v_mfma_f32_16x16x16_f16 a[{sum}:{0}], v[{a}:{1}], v[2:3], a[{sum}:{0}]\n",
                sum + 3,
                a + 1
            )
        });
        let (fragment, staged) = ([fragment, fragment + 3], [staged, staged + 3]);
        let [fragment, staged] =
            [fragment, staged].map(|[first, last]| format!("v[{first}:{last}]"));
        format!(
            "{}ds_read_b128 {fragment}, v0\nds_write_b128 v1, {staged}\n\
             buffer_load_dwordx4 {staged}, v4, s[0:3], s4 offen\n",
            mfmas.collect::<String>()
        )
    });
    let straight: String = (0..400)
        .map(|step| {
            let (v, a) = (160 + step % 32, step % 256);
            format!(
                "v_accvgpr_read_b32 v{v}, a{a}\nv_mul_f32 v{v}, s8, v{v}\nv_cvt_f16_f32 v{v}, v{v}\n\
                 s_add_u32 s4, s4, s5\nbuffer_store_short v{v}, v4, s[0:3], s4 offen\n"
            )
        })
        .collect();
    let text =
        format!("{straight}top:\n{}s_cbranch_scc1 top\n{straight}", pipelined.collect::<String>());
    Ok(ParseOptions::new().target(Some(Processor::Gfx942.into())).parse(&text)?.programs.remove(0))
}

/// Loads that are each skipped on one of 80 recurring conditions, and whose waits are missing.
fn branchy(branches: usize) -> Result<Program, ParseError> {
    let guarded = (0..branches).map(|step| {
        let (tested, loaded, used) = (8 + step % 80, 2 + step % 200, 2 + step * 7 % 200);
        format!(
            "s_cmp_eq_u32 s{tested}, 1\ns_cbranch_scc1 skip{step}\n\
             global_load_dword v{loaded}, v0, s[0:1]\nskip{step}: v_add_u32 v1, v{used}, v1\n"
        )
    });
    let options = ParseOptions::new().target(Some(Processor::Gfx942.into()));
    Ok(options.parse(&guarded.collect::<String>())?.programs.remove(0))
}

fn follow(mut observer: impl Observer, program: &Program) {
    for instruction in &program.instructions {
        let mut status = InstructionStatus::default();
        observer.peek(instruction, &mut status);
        observer.observe(instruction, black_box(&status));
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut criterion = Criterion::default().configure_from_args();
    let bare = gemm_like()?;
    let mut settled = bare.clone();
    settle(&mut settled)?;
    let mut group = criterion.benchmark_group("ordering");
    group.throughput(Throughput::Elements(bare.instructions.len() as u64));
    group.bench_function("waitcnt peek and observe", |bencher| {
        bencher.iter(|| follow(WaitcntObserver::new(settled.target), &settled));
    });
    group.bench_function("hazard peek and observe", |bencher| {
        bencher.iter(|| follow(HazardObserver::new(settled.target), &settled));
    });
    group.bench_function("settle", |bencher| {
        bencher.iter_batched_ref(|| bare.clone(), settle, BatchSize::LargeInput);
    });
    for branches in [1_000, 10_000] {
        let program = branchy(branches)?;
        group.throughput(Throughput::Elements(program.instructions.len() as u64));
        group.bench_function(format!("check {branches} branches"), |bencher| {
            bencher.iter(|| check(&program, Strictness::Required));
        });
    }
    group.finish();
    criterion.final_summary();
    Ok(())
}
