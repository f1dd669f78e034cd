//! The tutorial shows the example that `cargo test` runs.

#[test]
fn the_tutorial_is_the_example() {
    let (page, program) =
        (include_str!("../../../../docs/new-kernel.md"), include_str!("../../examples/gated.rs"));
    assert!(page.contains(program) && program.lines().count() < 60);
}
