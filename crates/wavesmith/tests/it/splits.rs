//! GEMMs whose workgroups share K.

use fastrand::Rng;
use wavesmith::{
    ArgValues,
    DataType::{F16, F32},
    GemmProblem, GemmSpec, Kernel, Processor,
    kernels::Split,
    wavesim::{self, Buffer, Launch, Memory, Order},
};

const SPLITS: [Split; 4] =
    [Split::SplitK(2), Split::SplitK(3), Split::SplitK(11), Split::StreamK(Some(7))];
const SIZE: [u32; 3] = [37, 5, 730];

fn spec(split: Split) -> GemmSpec {
    GemmSpec::new(Processor::Gfx942, F16).with_type_d(F32).with_tile([32, 16, 32]).with_split(split)
}

/// D after two launches in `order` that share their workspaces. Most sums of the inputs are rounded.
fn result(kernel: &Kernel, order: Order) -> Vec<u8> {
    let ([m, n, k], mut rng, mut memory) = (SIZE, Rng::with_seed(1), Memory::new());
    let mut values = ArgValues::new().with("m", m).with("n", n).with("k", k);
    let d = memory.allocate(Buffer::new("d", (4 * m * n).into())).unwrap();
    for (name, rows) in [("a", m), ("b", n)] {
        let halves = (0..rows * k).flat_map(|_| (rng.u16(..) & 0xbfff).to_le_bytes());
        let address = memory.allocate(Buffer::new(name, (2 * rows * k).into())).unwrap();
        memory.write(address, &halves.collect::<Vec<_>>()).unwrap();
        values = values.with_pointer(name, address);
    }
    let rule = kernel.description().launch.as_ref().unwrap();
    for size in rule.workspace_sizes(&values).unwrap() {
        let address = memory.allocate(Buffer::new(&size.parameter, size.bytes)).unwrap();
        values = values.with_pointer(&size.parameter, address);
    }
    let packed = kernel.description().pack(&values.with_pointer("d", d)).unwrap();
    let (code, mut bytes) = (wavesim::Kernel::new(kernel.program()).unwrap(), Vec::new());
    for _ in 0..2 {
        bytes = vec![0; (4 * m * n) as usize];
        memory.write(d, &bytes).unwrap();
        let launch = Launch::new(&code, packed.grid, &packed.kernarg).workgroup(packed.workgroup);
        let findings = launch.order(order).run(&mut memory).unwrap().findings;
        assert!(findings.is_empty(), "{findings:?}");
        memory.read(d, &mut bytes).unwrap();
    }
    bytes
}

/// One at a time, the last share always finds the others counted in. Interleaved, it often does not.
#[test]
fn whichever_share_comes_last_the_bits_are_the_same() {
    for split in SPLITS {
        let kernel = Kernel::generate(spec(split)).unwrap();
        let [m, n, k] = SIZE;
        assert!(kernel.verify(GemmProblem::new(m, n, k)).unwrap().passed(), "{split}");
        let first = result(&kernel, Order::Parallel);
        assert!(first.chunks(4).all(|word| word != [0; 4]), "{split}");
        for order in (0..5).flat_map(|seed| [Order::OneAtATime(seed), Order::Seeded(seed)]) {
            assert!(result(&kernel, order) == first, "{split} {order:?}");
        }
    }
}

#[test]
fn only_the_columns_of_d_of_all_shares_but_the_last_go_to_memory() {
    for parts in [2, 4] {
        let kernel = Kernel::generate(spec(Split::SplitK(parts))).unwrap();
        let timing = kernel.time(GemmProblem::new(4096, 5, 1024)).unwrap();
        // D is as large as the sums of one share.
        let in_shares = timing.launch.unwrap().traffic.written / (4096.0 * 5.0 * 4.0);
        let want = f64::from(parts);
        assert!((want..want + 0.7).contains(&in_shares), "{parts}: {in_shares}");
    }
}

#[test]
fn every_split_fits_the_registers_with_few_waves_or_narrow_ones() {
    for (processor, waves) in
        [(Processor::Gfx908, 2), (Processor::Gfx942, 2), (Processor::Gfx1201, 4)]
    {
        for split in SPLITS {
            let spec = GemmSpec::new(processor, F16).with_tile([128, 128, 32]).with_waves(waves);
            let refusal = Kernel::generate(spec.with_split(split)).err();
            assert!(refusal.is_none(), "{processor} {split}: {refusal:?}");
        }
    }
}
