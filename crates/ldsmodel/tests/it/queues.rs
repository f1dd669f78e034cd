use ldsmodel::{Cost, Queue, Unit};

use crate::{cost, lds};

/// Issues `count` instructions back to back, and returns the time after the last.
fn burst(queue: &mut Queue, cost: Cost, count: u32) -> u64 {
    (0..count).fold(0, |now, _| {
        let predicted = queue.peek(now, cost);
        assert_eq!(queue.issue(now, cost), predicted);
        now + u64::from(predicted.stall + 4 + predicted.additional)
    })
}

fn drained(target: &str, waves: u32, cost: Cost, count: u32) -> u64 {
    let mut queue = Queue::new(lds(target), waves);
    let now = burst(&mut queue, cost, count);
    now + u64::from(queue.wait_stall(now, 0))
}

/// tingqli/pyhip, docs/mem_latency.md: one read with its wait, and each further read.
#[test]
fn read_latency_and_interval_on_gfx942() {
    for (opcode, address, latency, interval) in
        [("ds_read_b32", "4*l", 52, 4), ("ds_read_b128", "16*l", 64, 16)]
    {
        let time = |count| drained("gfx942", 1, cost("gfx942", opcode, address), count);
        assert_eq!((time(1), time(41)), (latency, latency + 40 * interval), "{opcode}");
    }
}

/// ROCm/gfx950-gluon-tutorials, experiments/lds_throughput_validation.
#[test]
fn waves_share_ports_and_banks_on_gfx950() {
    for (address, waves, interval) in [
        ("16*l", 1, 8),
        ("16*l", 4, 16),
        ("1152*(l&15) + 32*(l>>4)", 1, 16),
        ("1152*(l&15) + 32*(l>>4)", 4, 64),
    ] {
        let cost = cost("gfx950", "ds_read_b128", address);
        let in_step = |count| drained("gfx950", waves, cost, count);
        assert_eq!(in_step(60) - in_step(50), 10 * interval);

        let mut unit = Unit::new(lds("gfx950"));
        let mut clocks = vec![0; waves as usize];
        let mut round = || {
            for (wave, clock) in clocks.iter_mut().enumerate() {
                *clock = unit.issue(*clock, wave % 2, cost).released;
            }
            clocks[0]
        };
        let times: Vec<_> = (0..60).map(|_| round()).collect();
        assert_eq!(times[59] - times[49], 10 * interval);
    }
}

/// rocRoller's WaitcntTest: a 32-bit write issues in 8 cycles, and they retire 8 apart.
#[test]
fn writes_hold_their_wave() {
    let mut queue = Queue::new(lds("gfx950"), 1);
    let now = burst(&mut queue, cost("gfx950", "ds_write_b32", "4*l"), 4);
    assert_eq!((now, queue.in_flight(now)), (32, 4));
    // Traces count in fours.
    let stalls = [3, 2, 1, 0].map(|left| queue.wait_stall(now, left).next_multiple_of(4));
    assert_eq!(stalls, [28, 36, 44, 52]);
    assert_eq!(queue.wait_stall(now, 4), 0);
}

#[test]
fn only_a_full_queue_stalls_a_read() {
    let slow = cost("gfx942", "ds_read_b128", "128*l");
    let mut queue = Queue::new(lds("gfx942"), 1);
    assert_eq!(burst(&mut queue, slow, 8), 32);
    assert_eq!(queue.peek(32, slow).stall, 64 - 32);
}
