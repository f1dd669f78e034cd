//! Writing and reading 4,000 instructions, as a code object and as text. Target: the code object is
//! written in well under 1 ms.

use std::{fmt::Write, hint::black_box};

use criterion::Criterion;
use wavesmith::{code_object, isa};

/// The mix of a GEMM's main loop, 400 times over.
fn assembly() -> String {
    let mut text = ".amdgcn_target \"amdgcn-amd-amdhsa--gfx950\"\ngemm:\n".to_owned();
    for step in 0..400 {
        let (first, last, offset) = (step % 60 * 4, step % 60 * 4 + 3, step * 8);
        let (tile, data) = (format!("a[{first}:{last}]"), format!("v[{first}:{last}]"));
        let _ = writeln!(
            text,
            "buffer_load_dwordx4 {data}, v250, s[4:7], s8 offen offset:{offset}
             v_mfma_f32_16x16x32_f16 {tile}, v[0:3], v[4:7], {tile}
             ds_read_b128 {data}, v251 offset:{offset}
             v_mfma_f32_16x16x32_f16 {tile}, v[8:11], v[4:7], {tile}
             s_waitcnt lgkmcnt(3)
             v_mfma_f32_16x16x32_f16 {tile}, v[0:3], v[12:15], {tile}
             v_add_u32 v252, {offset}, v252
             v_fma_f32 v253, v253, s9, -v254
             s_add_u32 s8, s8, 0x80
             s_cbranch_scc1 gemm"
        );
    }
    text + ".amdhsa_kernel gemm\n.amdhsa_next_free_vgpr 512\n.amdhsa_next_free_sgpr 16\n\
            .amdhsa_accum_offset 256\n.end_amdhsa_kernel\n"
}

fn code_objects(criterion: &mut Criterion) {
    let module = isa::parse(&assembly()).expect("the benchmark's kernel parses");
    let bytes = code_object::write_module(&module).expect("the benchmark's kernel encodes");
    criterion.bench_function("code_object/write", |bencher| {
        bencher.iter(|| code_object::write_module(black_box(&module)))
    });
    criterion.bench_function("code_object/read", |bencher| {
        bencher.iter(|| code_object::read(black_box(&bytes)))
    });
}

fn text(criterion: &mut Criterion) {
    let text = assembly();
    let module = isa::parse(&text).expect("the benchmark's kernel parses");
    criterion
        .bench_function("assembly/parse", |bencher| bencher.iter(|| isa::parse(black_box(&text))));
    criterion.bench_function("assembly/print", |bencher| {
        bencher.iter(|| black_box(&module.programs[0]).to_string())
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    code_objects(&mut criterion);
    text(&mut criterion);
    criterion.final_summary();
}
