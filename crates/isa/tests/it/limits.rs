use gpu_arch::{Processor::Gfx942, Target};
use isa::{ParseErrorKind, ParseOptions};

use crate::{fragment, try_fragment};

#[test]
fn runaway_texts_meet_a_limit() {
    let doubling: String = (0..40).map(|i| format!(".set x{i}, x{0} + x{0}\n", i + 1)).collect();
    let cases = [
        (format!("s_nop {}0", "(".repeat(100_000)), "nesting of an expression"),
        (format!("s_nop {}0", "-".repeat(100_000)), "nesting of an expression"),
        (".macro M\nM\n.endm\nM".to_owned(), "nesting of macros"),
        (format!(".rept 200\n.ident \"{}\"\n.endr", "x".repeat(1 << 20)), "expanded text"),
        (".rept 1 << 40\n.endr".to_owned(), "number of statements"),
        (".macro M a\nM \\a\\a\\a\\a\\a\\a\\a\\a\n.endm\nM x".to_owned(), "length of a line"),
        (format!("{doubling}s_nop x0"), "forward references"),
    ];
    for (text, limit) in cases {
        let error = try_fragment(Gfx942, &text).unwrap_err();
        assert!(
            matches!(error.kind(), ParseErrorKind::Limit { what, .. } if what.contains(limit)),
            "{error}"
        );
    }
}

#[test]
fn cycles_are_refused() {
    let error = try_fragment(Gfx942, ".set a, b\n.set b, a\ns_nop a").unwrap_err();
    assert!(error.to_string().contains("defined in terms of itself"), "{error}");
    let text = ".include \"self.s\"";
    let options = ParseOptions::new().target(Target::from(Gfx942));
    let error = options.loader(&|_| Ok(text.to_owned())).parse(text).unwrap_err();
    assert!(matches!(error.kind(), ParseErrorKind::Limit { limit: 64, .. }), "{error}");
}

#[test]
fn deep_and_multiplying_metadata_is_refused() {
    let aliases: String = (0..30).map(|i| format!("a{}: &a{0} [*a{i}, *a{i}]\n", i + 1)).collect();
    let deep: String = (0..3000).map(|depth| format!("{:depth$}a:\n", "")).collect();
    for yaml in [format!("a: {}", "[".repeat(100_000)), format!("a0: &a0 x\n{aliases}"), deep] {
        let error =
            try_fragment(Gfx942, &format!(".amdgpu_metadata\n{yaml}\n.end_amdgpu_metadata"))
                .unwrap_err();
        assert!(matches!(error.kind(), ParseErrorKind::Metadata(_)), "{error}");
    }
}

#[test]
fn long_chains_need_no_stack() {
    let text = format!(
        "{}s_movk_i32 s0, 0{}\n{}",
        ".if 1\n".repeat(20_000),
        "+1".repeat(20_000),
        ".endif\n".repeat(20_000)
    );
    assert_eq!(fragment(Gfx942, &text).instructions[0].srcs()[0].int(), Some(20_000));
}
