//! What every command has in common.

use std::{path::Path, process::Command};

use crate::{json, wavesmith_in};

#[test]
fn a_bad_command_line_is_status_2_with_one_object() {
    let (status, object) = json("targets gfx803");
    assert_eq!(status, 2);
    assert!(object["error"].as_str().unwrap().contains("gfx942"));
}

#[test]
fn a_pipe_gets_no_colour() {
    let output = wavesmith_in(Path::new("."), &["targets"]);
    assert!(output.stdout.starts_with(b"gfx908") && !output.stdout.contains(&0x1b));
}

#[test]
fn a_closed_pipe_is_no_fault() {
    for word in ["targets", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = Command::new(env!("CARGO_BIN_EXE_wavesmith"))
            .arg(word)
            .stdout(writer)
            .output()
            .unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}
