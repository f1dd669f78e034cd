//! The passes, on the tile IR in `tests/passes`.
//!
//! A file holds a kernel, and then what each pass that changes it makes of the text above. With
//! `BLESS=1` the test writes those parts anew.

use std::{collections::BTreeSet, env, fs, path::Path};

use codegen::{Listing, run_pass};

const HEADING: &str = "\n// After ";

fn passes() -> impl Iterator<Item = &'static str> {
    Listing::stages().skip(1).take_while(|&stage| stage != "instructions")
}

#[test]
fn each_pass_rewrites_its_files_as_written() {
    let mut idle: BTreeSet<_> = passes().collect();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passes")).unwrap() {
        let path = entry.unwrap().path();
        let run = |text: &str, pass| {
            run_pass(text, pass)
                .unwrap_or_else(|error| panic!("{}, {pass:?}: {error}", path.display()))
        };
        let expected = fs::read_to_string(&path).unwrap();
        let mut text = run(expected.split(HEADING).next().unwrap(), None);
        let mut whole = text.clone();
        for pass in passes() {
            let after = run(&text, Some(pass));
            assert_eq!(run(&after, None), after, "reading the text changes it");
            if after != text {
                idle.remove(pass);
                whole += &format!("{HEADING}{pass}\n{after}");
            }
            text = after;
        }
        if env::var_os("BLESS").is_some() {
            fs::write(&path, whole).unwrap();
        } else {
            assert!(whole == expected, "{} is now:\n{whole}", path.display());
        }
    }
    assert!(idle.is_empty(), "no file shows what these passes do: {idle:?}");
}

#[test]
fn the_verifier_refuses_a_value_outside_its_block() {
    let text = "kernel k(x: pointer) on gfx942, 1 waves {
      loop from 0 to 4 with %0: i32[1x1] {
        yield
      }
      store i32[1x1] at (0, 0) of x row_major(1, 1, 1) (%0)
    }";
    let error = run_pass(text, Some("prune")).unwrap_err().to_string();
    assert!(error.contains("%0 is read where it is not known"), "{error}");
}
