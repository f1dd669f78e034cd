//! Seeded mutations of the samples. Set `FUZZ_ROUNDS` for a longer run.

use isa::{Summary, Verbosity, parse};

use crate::SAMPLES;

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "\n", " ", ",", ":", "::", "(", ")", "[", "]", "|", "-", "\"", "'", "\\", "@", "=", ".", "/*", "*/",
    "é", "\u{a0}", "\0", "\r", "0", "1f", "-1", "255", "65536", "4294967295", "0x7fffffffffffffff",
    "0x8000000000000000", "1e999", "1.", "v[", "s[0:", "off", "null", "lit(", ".endm", ".endr", ".else",
    ".rept 3\n", ".irp x,", ".macro X", ".set x,", "&a", "*a", "{", "max(", "alignto(", "<<", "%",
];

fn mutate(random: &mut fastrand::Rng, text: &mut String) {
    let mut span = |text: &str, most: usize| {
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        start..text.floor_char_boundary(start + random.usize(..most))
    };
    let (place, donor) = (span(text, 6), span(text, 60));
    let replacement = match random.u8(..4) {
        0 => String::new(),
        1 => text[donor].to_owned(),
        _ => TOKENS[random.usize(..TOKENS.len())].to_owned(),
    };
    text.replace_range(place, &replacement);
}

#[test]
fn mutated_text_is_refused_or_survives_printing() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(8_000, |rounds| rounds.parse().unwrap());
    let mut accepted = 0;
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut text = SAMPLES[random.usize(..SAMPLES.len())].to_owned();
        // Mostly a single line, since the first fault hides all that follows it.
        if let Some(target) =
            text.lines().nth(1).filter(|_| !text.contains("_kernel") && random.u8(..8) > 0)
        {
            let mut line = random.choice(text.lines().collect::<Vec<_>>()).unwrap().to_owned();
            (0..random.u8(1..3)).for_each(|_| mutate(&mut random, &mut line));
            text = format!("{target}\n{line}");
        } else {
            (0..random.u8(1..4)).for_each(|_| mutate(&mut random, &mut text));
        }
        let Ok(module) = parse(&text) else { continue };
        for program in module.programs {
            accepted += 1;
            let printed = program.to_assembly(Verbosity::Trace);
            let again = match parse(&printed) {
                Ok(again) => again.programs,
                Err(error) => panic!("seed {seed}: {error}\n{text}\nprinted as\n{printed}"),
            };
            assert_eq!(Summary::of(&again[0]), Summary::of(&program), "seed {seed}");
            assert_eq!(again[0].to_assembly(Verbosity::Trace), printed, "seed {seed}");
        }
    }
    assert!(accepted > rounds / 20, "only {accepted} mutants reached the printer");
}
