//! Hand-built streams under each policy, and the lock rules between them.

use codegen::{Context, Options, Scheduler};
use gpu_arch::{Processor, RegisterFile::Scalar};
use isa::{Dependency, Instruction};

/// Interleaves streams, and spells the result. A letter is an instruction; `[`, `(`, `<` and `{`
/// take the Branch, M0, VCC and SCC locks, and `.` releases one.
fn interleave(scheduler: Scheduler, seed: u64, streams: &[&str]) -> String {
    let mut options = Options::default();
    (options.scheduler, options.seed) = (scheduler, seed);
    let mut ctx = Context::for_target(Processor::Gfx942, "k", options);
    for stream in streams {
        ctx.stream(|ctx| {
            for letter in stream.chars() {
                match letter {
                    '[' => ctx.emit(Instruction::lock(Dependency::Branch)),
                    '(' => ctx.emit(Instruction::lock(Dependency::M0)),
                    '<' => ctx.emit(Instruction::lock(Dependency::Vcc)),
                    '{' => ctx.emit(Instruction::lock(Dependency::Scc)),
                    '.' => ctx.emit(Instruction::unlock(None)),
                    _ => _ = ctx.in_file(Scalar, letter as u32),
                }
            }
        });
    }
    let program = ctx.finish().unwrap();
    let constants = program.instructions.iter().filter_map(|i| i.srcs().first()?.int());
    constants.map(|letter| letter as u8 as char).collect()
}

/// Whether some random schedule puts `letter` between `a` and `b`.
fn can_intrude(streams: &[&str], letter: char) -> bool {
    (0..40).any(|seed| {
        let order = interleave(Scheduler::Random, seed, streams);
        order[order.find('a').unwrap()..order.find('b').unwrap()].contains(letter)
    })
}

#[test]
fn policies_take_streams_in_their_documented_order() {
    let streams = ["abc", "x", "pqrs"];
    assert_eq!(interleave(Scheduler::Sequential, 0, &streams), "abcxpqrs");
    assert_eq!(interleave(Scheduler::RoundRobin, 0, &streams), "axpbqcrs");
    assert_eq!(interleave(Scheduler::Cooperative, 0, &streams), "abcxpqrs");
    assert_eq!(interleave(Scheduler::Priority, 0, &streams), "abcxpqrs");

    let random: Vec<_> =
        (0..20).map(|seed| interleave(Scheduler::Random, seed, &streams)).collect();
    assert_eq!(random[7], interleave(Scheduler::Random, 7, &streams));
    assert!(random.iter().collect::<std::collections::HashSet<_>>().len() > 10);
    for (order, stream) in random.iter().flat_map(|order| streams.map(|stream| (order, stream))) {
        assert_eq!(order.chars().filter(|&c| stream.contains(c)).collect::<String>(), stream);
    }
}

#[test]
fn branch_and_scc_locks_keep_everything_out() {
    for holder in ["[ab.", "{ab.", "({ab.."] {
        assert!(!can_intrude(&[holder, "xyz"], 'y'), "{holder}");
        assert!(!can_intrude(&["xyz", holder], 'y'), "{holder}");
    }
}

#[test]
fn m0_and_vcc_locks_keep_out_only_their_own_kind_and_branch() {
    for (holder, same, other) in [("(ab.", "(x.", "<x."), ("<ab.", "<x.", "(x.")] {
        assert!(can_intrude(&[holder, "x"], 'x'));
        assert!(can_intrude(&[holder, other], 'x'));
        assert!(can_intrude(&[holder, "{x."], 'x'));
        assert!(!can_intrude(&[holder, same], 'x'));
        assert!(!can_intrude(&["[x.", holder], 'x'));
    }
}

#[test]
fn many_streams_that_want_one_lock_all_finish() {
    let streams = ["a(b<c{d.e.f.", "<g.[h(i.."].repeat(20);
    for &scheduler in Scheduler::ALL {
        assert_eq!(interleave(scheduler, 3, &streams).len(), 9 * 20);
    }
}
