//! `cargo xtask sweep`: seeded random requests, each generated and verified.

mod requests;

use std::{collections::BTreeMap, panic, time::Instant};

use anyhow::{Result, ensure};
use cli::Status;
use rayon::prelude::*;
pub(crate) use requests::{Request, Requests};
use serde_json::Value;

/// Generate and verify seeded random requests on every target
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Requests to verify. Refusals do not count
    #[arg(long, default_value_t = 5000)]
    count: usize,
    /// Seeds the requests
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Keep only requests whose command line has all of these texts
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    matching: Vec<String>,
    /// Keep only requests for this GPU's processor, and run each on it too
    #[arg(long, value_name = "N")]
    device: Option<u32>,
}

/// What became of a request.
pub(crate) enum Verdict {
    Passed,
    Refused(String),
    Failed(String),
}

impl Request {
    /// Runs the command with `more` words.
    pub(crate) fn run(&self, more: &[&str]) -> Verdict {
        let words = ["wavesmith"]
            .into_iter()
            .chain(self.words.iter().map(String::as_str))
            .chain(more.iter().copied());
        let Ok((status, object)) = panic::catch_unwind(|| cli::run_for_json(words)) else {
            return Verdict::Failed("panicked".to_owned());
        };
        match (status, object["error"].as_str()) {
            (Status::Fine, _) => Verdict::Passed,
            (Status::RequestAtFault, Some(reason)) => Verdict::Refused(reason.to_owned()),
            (_, Some(error)) => Verdict::Failed(error.to_owned()),
            (_, None) => {
                let judged_last = object.get("device").unwrap_or(&object);
                Verdict::Failed(first_fault(&judged_last["verification"]["runs"]))
            }
        }
    }
}

fn first_fault(runs: &Value) -> String {
    let run = runs.as_array().and_then(|runs| runs.last()).unwrap_or(&Value::Null);
    let finding = &run["findings"][0];
    format!(
        "{}: {}",
        run["description"],
        if finding.is_null() { &run["examples"][0] } else { finding }
    )
}

#[derive(Default)]
struct Tally {
    /// Requests that passed, by [`Request::kind`].
    passed: BTreeMap<String, usize>,
    /// Counts and an example, by the reason without its numbers.
    refused: BTreeMap<String, (usize, String)>,
    failed: usize,
}

impl Tally {
    fn add(&mut self, request: &Request, verdict: Verdict) {
        match verdict {
            Verdict::Passed => *self.passed.entry(request.kind.clone()).or_default() += 1,
            Verdict::Refused(reason) => {
                let kind = reason
                    .split(' ')
                    .filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
                    .collect();
                self.refused
                    .entry(kind)
                    .or_insert((0, format!("{reason}\n      as in: {request}")))
                    .0 += 1;
            }
            Verdict::Failed(fault) => {
                println!("FAILED {request} --verify\n       {fault}");
                self.failed += 1;
            }
        }
    }

    fn judged(&self) -> usize {
        self.passed.values().sum::<usize>() + self.failed
    }
}

/// Runs requests with `more` words until `count` have not been refused.
fn sweep(mut requests: impl Iterator<Item = Request>, count: usize, more: &[&str]) -> Tally {
    let mut tally = Tally::default();
    loop {
        let batch: Vec<_> = requests.by_ref().take((count - tally.judged()).min(128)).collect();
        if batch.is_empty() {
            return tally;
        }
        let verdicts: Vec<_> = batch.par_iter().map(|request| request.run(more)).collect();
        batch.iter().zip(verdicts).for_each(|(request, verdict)| tally.add(request, verdict));
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let (start, requests, count) = (Instant::now(), Requests::new(), arguments.count);
    let (mut matching, mut more) = (arguments.matching.clone(), vec!["--verify".to_owned()]);
    if let Some(index) = arguments.device {
        matching.push(wavesmith::Hip::load()?.device(index)?.target()?.processor().to_string());
        more.push(format!("--device={index}"));
    }
    let more: Vec<_> = more.iter().map(String::as_str).collect();
    let matches =
        |request: &Request| matching.iter().all(|text| request.to_string().contains(text));
    let chosen = requests.seeded(arguments.seed).take(count.saturating_mul(1000)).filter(matches);
    let tally = sweep(chosen.take(count.saturating_mul(4)), count, &more);

    for (times, example) in tally.refused.values() {
        println!("refused {times} times: {example}");
    }
    let (judged, kinds) = (tally.judged(), requests.kinds());
    println!(
        "{} passed, {} failed and {} were refused in {:.0} s, covering {} of {kinds} combinations of kernel, target, type and layout",
        judged - tally.failed,
        tally.failed,
        tally.refused.values().map(|refusal| refusal.0).sum::<usize>(),
        start.elapsed().as_secs_f64(),
        tally.passed.len(),
    );
    ensure!(tally.failed == 0, "{} requests failed", tally.failed);
    ensure!(judged == count, "only {judged} requests matched and were accepted");
    let should_cover = matching.is_empty() && count >= 10 * kinds;
    ensure!(!should_cover || tally.passed.len() == kinds, "some combinations were always refused");
    Ok(())
}

#[test]
fn a_slice_passes() {
    const COUNT: usize = 100;
    let tally = sweep(Requests::new().seeded(1).take(2 * COUNT), COUNT, &["--verify"]);
    assert_eq!((tally.failed, tally.judged()), (0, COUNT));
}
