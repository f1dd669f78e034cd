//! The tutorial's program runs, and is the one that the page shows.

include!("../../examples/gated.rs");

#[test]
fn the_tutorial_runs_as_printed() {
    let (page, program) =
        (include_str!("../../../../docs/new-kernel.md"), include_str!("../../examples/gated.rs"));
    assert!(page.contains(program) && program.lines().count() < 60);
    main().unwrap();
}
