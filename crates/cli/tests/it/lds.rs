use crate::{json, json_in};

/// ROCm/gfx950-gluon-tutorials measured 16 cycles for one wave and 64 for four.
#[test]
fn predicts_a_published_conflict_and_draws_it() {
    let folder = tempfile::tempdir().unwrap();
    let line = "lds --arch MI355X --op ds_read_b128 --addr 1152*(l&15)+32*(l>>4)+128*w";
    let (status, one) = json_in(folder.path(), &format!("{line} --svg banks.svg"));
    assert_eq!((status, &one["cycles_per_instruction"]), (0, &16.into()));
    assert_eq!((&one["phase_cycles"], &one["conflict_cycles"]), (&16.into(), &12.into()));
    assert_eq!(json(&format!("{line} --waves 4")).1["cycles_per_instruction"], 64);
    let picture = std::fs::read_to_string(folder.path().join("banks.svg")).unwrap();
    assert!(picture.contains("12 lost to bank conflicts"));
}

#[test]
fn shows_the_slowest_wave() {
    let (_, answer) = json("lds --op ds_read_b32 --addr (w==2?128:4)*l --waves 4 --lanes 2");
    assert_eq!((&answer["wave"], &answer["phase_cycles"]), (&2.into(), &3.into()));
}

#[test]
fn bad_requests_name_their_cause() {
    for (words, cause) in [
        ("--op ds_read_b256 --addr l", "unknown LDS opcode"),
        ("--op ds_read_b32 --addr 4/l", "division by zero"),
        ("--op ds_read_b32 --addr 0,4", "--lanes 2"),
        ("--op ds_read_b32 --addr l --lanes 65", "a wave has 64"),
        ("--op ds_read_b32 --addr l --lanes 64 --arch gfx1250", "a wave has 32"),
        ("--op ds_read_b32 --addr l --offset1 2", "no offset0"),
    ] {
        let (status, answer) = json(&format!("lds {words}"));
        assert!(status == 2 && answer["error"].as_str().unwrap().contains(cause), "{answer}");
    }
}
