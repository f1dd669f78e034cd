//! Helpers shared by the tests on assembly text.

use isa::{ParseOptions, Program};
use sched_observers::{CheckOptions, Severity, Strictness, check, check_without_hints, fix};

pub(crate) fn options(target: &str) -> ParseOptions<'static> {
    ParseOptions::new().target(Some(target.parse().unwrap()))
}

#[track_caller]
pub(crate) fn parse(target: &str, text: &str) -> Program {
    options(target).parse(text).unwrap().programs.remove(0)
}

/// `text` without its lines that start with `+`.
pub(crate) fn without_additions(text: &str) -> String {
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('+')).collect()
}

/// `fix` must add just the lines of `text` that start with `+`.
#[track_caller]
pub(crate) fn assert_fixes(target: &str, text: &str) {
    let fixed = fix(&without_additions(text), options(target), Strictness::Required).unwrap();
    assert_eq!(fixed.text, text.replace("+ ", ""));
    assert_eq!(fixed.waits + fixed.nops, text.matches("+ ").count());
    let findings = fixed.module.programs.iter().flat_map(|p| check(p, Strictness::Required));
    assert!(findings.into_iter().all(|finding| finding.severity() != Severity::Error));
}

/// The errors and warnings, each as `line severity rule`.
pub(crate) fn verdicts_with(
    target: &str,
    text: &str,
    rules: impl Into<CheckOptions>,
) -> Vec<String> {
    let program = parse(target, text);
    let verdict = |finding: sched_observers::Finding| {
        let line = program.instructions[finding.instruction].source()?.line;
        Some(format!("{line} {} {}", finding.severity(), finding.rule?.id()))
    };
    check_without_hints(&program, rules).into_iter().filter_map(verdict).collect()
}

#[track_caller]
pub(crate) fn assert_verdicts(target: &str, text: &str, expected: &[&str]) {
    assert_eq!(verdicts_with(target, text, Strictness::Required), expected, "{text}");
}

/// `body` as a kernel of `threads` threads for gfx950.
pub(crate) fn kernel(threads: u32, body: &str) -> String {
    format!(
        "k: {body}
        s_endpgm
        .amdhsa_kernel k
        .amdhsa_next_free_vgpr 32
        .amdhsa_next_free_sgpr 32
        .amdhsa_accum_offset 32
        .end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: k
    .symbol: k.kd
    .max_flat_workgroup_size: {threads}
    .reqd_workgroup_size: [{threads}, 1, 1]
.end_amdgpu_metadata"
    )
}
