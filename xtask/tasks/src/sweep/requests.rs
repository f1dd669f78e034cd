//! Seeded random command lines.

mod weights;

use std::fmt::{self, Display};

use fastrand::Rng;
use wavesmith::{
    Capabilities, DataType, GemmSpec, Processor,
    codegen::Scheduler,
    kernels::{Extents, Layout, Scales},
};

use self::weights::WEIGHTS;

const EPILOGUES: [&str; 6] = [
    "gelu(alpha*acc + bias)",
    "relu(alpha*acc + beta*c)",
    "silu(acc*gate_row) + shift_col",
    "clamp(alpha*acc + beta*c + bias, -6, 6)",
    "max(acc/4, c) - abs(x_col*y_row)",
    "tanh(acc/64) + sigmoid(alpha*bias) * exp(-abs(c))",
];

/// One command line, without `--verify`.
pub(crate) struct Request {
    pub(crate) processor: Processor,
    /// Its kernel, target, type and layout.
    pub(crate) kind: String,
    pub(crate) words: Vec<String>,
}

impl Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("wavesmith")?;
        self.words.iter().try_for_each(|word| {
            if word.contains(['(', '*']) { write!(f, " '{word}'") } else { write!(f, " {word}") }
        })
    }
}

#[derive(Clone, Copy)]
enum Kernel {
    Gemm(Layout),
    /// `gemm` or `moe` on a model's weights.
    Weights(&'static str),
    Attention,
    Decode,
    Rows(&'static str),
}

/// Every supported combination of kernel, target, type and layout.
pub(crate) struct Requests {
    targets: Vec<(Processor, Capabilities)>,
    kinds: Vec<(usize, Kernel, DataType)>,
}

impl Requests {
    pub(crate) fn new() -> Self {
        let targets: Vec<_> = Processor::ALL
            .iter()
            .map(|&processor| (processor, Capabilities::of(processor)))
            .collect();
        let mut kinds = Vec::new();
        for (index, (_, able)) in targets.iter().enumerate() {
            let gemms = Layout::ALL.map(|layout| (Kernel::Gemm(layout), &able.gemm_types));
            let weights = [Kernel::Weights("gemm"), Kernel::Weights("moe")];
            kinds.extend(
                weights.into_iter().flat_map(|kernel| WEIGHTS.map(|ty| (index, kernel, ty))),
            );
            let others = [
                (Kernel::Attention, &able.attention_types),
                (Kernel::Decode, &able.attention_types),
                (Kernel::Rows("softmax"), &able.norm_types),
                (Kernel::Rows("rmsnorm"), &able.norm_types),
            ];
            for (kernel, types) in gemms.into_iter().chain(others) {
                kinds.extend(types.iter().map(|&data_type| (index, kernel, data_type)));
            }
        }
        Self { targets, kinds }
    }

    pub(crate) fn kinds(&self) -> usize {
        self.kinds.len()
    }

    /// Goes round the combinations for ever, in a shuffled order, choosing the rest at random.
    pub(crate) fn seeded(&self, seed: u64) -> impl Iterator<Item = Request> {
        let (mut rng, mut kinds) = (Rng::with_seed(seed), self.kinds.clone());
        rng.shuffle(&mut kinds);
        kinds.into_iter().cycle().map(move |(target, kernel, data_type)| {
            let (processor, able) = &self.targets[target];
            let command = match kernel {
                Kernel::Gemm(layout) => format!("gemm --layout {layout}"),
                Kernel::Weights(command) => command.to_owned(),
                Kernel::Attention => "attention".to_owned(),
                Kernel::Decode => "decode".to_owned(),
                Kernel::Rows(command) => command.to_owned(),
            };
            let kind = format!("{command} --arch {processor} --type {data_type}");
            let mut line =
                Line { rng: rng.fork(), words: kind.split(' ').map(str::to_owned).collect() };
            match kernel {
                Kernel::Gemm(layout) => {
                    line.gemm(GemmSpec::new(*processor, data_type).with_layout(layout), able)
                }
                Kernel::Weights(command) => {
                    line.weights(GemmSpec::new(*processor, data_type), able, command == "moe");
                }
                Kernel::Attention => line.attention(),
                Kernel::Decode => line.decode(),
                Kernel::Rows(command) => line.rows(command, able),
            }
            line.sometimes(6, "--scheduler", Scheduler::ALL);
            line.one_of("--seed", &[0, 1, 2, 3, 4, 5, 6, 7]);
            Request { processor: *processor, kind, words: line.words }
        })
    }
}

/// A command line in the making.
struct Line {
    rng: Rng,
    words: Vec<String>,
}

impl Line {
    fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn push(&mut self, flag: &str, value: impl Display) {
        self.words.extend([flag.to_owned(), value.to_string()]);
    }

    fn one_of<T: Copy + Display>(&mut self, flag: &str, choices: &[T]) -> T {
        let value = self.pick(choices);
        self.push(flag, value);
        value
    }

    /// Adds the flag one time in `times`.
    fn sometimes<T: Copy + Display>(&mut self, times: u32, flag: &str, choices: &[T]) -> Option<T> {
        (!choices.is_empty() && self.one_in(times)).then(|| self.one_of(flag, choices))
    }

    /// Up to `tiles` tiles, and most often on or beside a tile's edge.
    fn size(&mut self, tile: u32, tiles: u32) -> u32 {
        let edge = tile * self.rng.u32(1..=tiles);
        match self.rng.u32(..40) {
            0 => 0,
            1 | 2 => 1,
            3..=7 => edge - 1,
            8..=12 => edge,
            13..=17 => edge + 1,
            _ => self.rng.u32(1..=edge),
        }
    }

    fn gemm(&mut self, mut spec: GemmSpec, able: &Capabilities) {
        self.gemm_types(&mut spec, able);
        let tile = self.gemm_tiling(&spec, able);
        let epilogue = self.sometimes(5, "--epilogue", &EPILOGUES).unwrap_or("alpha*acc + beta*c");

        let (tiles, granules) =
            (if self.one_in(8) { [4, 3, 3] } else { [2, 2, 9] }, spec.size_granules());
        let size = [0, 1, 2]
            .map(|axis| self.size(tile[axis], tiles[axis]).next_multiple_of(granules[axis]));
        self.push("--size", Extents(size));
        if self.sometimes(6, "--batch", &[2, 3]).is_some() {
            let shared = self.pick(&["--stride-a", "--stride-b"]);
            self.sometimes(3, shared, &[0]);
        }
        let factors: &[f64] = if spec.accumulator().is_integer() {
            &[2.0, -1.0, 0.0]
        } else {
            &[2.0, -0.5, 0.3, 0.0]
        };
        for name in ["alpha", "beta"].into_iter().filter(|name| epilogue.contains(name)) {
            self.sometimes(2, &format!("--{name}"), factors);
        }
        if spec.type_c == spec.type_d && self.one_in(8) {
            self.words.push("--in-place".to_owned());
        }
    }

    fn gemm_types(&mut self, spec: &mut GemmSpec, able: &Capabilities) {
        let pairs = able.mixed_types.iter().filter(|pair| pair.contains(&spec.type_a));
        let partners: Vec<_> =
            pairs.flatten().copied().filter(|&other| other != spec.type_a).collect();
        spec.type_b = self.sometimes(2, "--type-b", &partners).unwrap_or(spec.type_b);

        let outputs: &[DataType] = match spec.accumulator() {
            DataType::F64 => &[DataType::F64, DataType::F32],
            DataType::I32 => &[DataType::I32, DataType::I8, DataType::F32],
            _ if able.gemm_types.contains(&DataType::Fp8) => {
                &[DataType::F32, DataType::F16, DataType::Bf16, DataType::Fp8, DataType::Bf8]
            }
            _ => &[DataType::F32, DataType::F16, DataType::Bf16],
        };
        spec.type_c = self.sometimes(4, "--type-c", outputs).unwrap_or(spec.type_c);
        spec.type_d = self.sometimes(3, "--type-d", outputs).unwrap_or(spec.type_d);

        let scales = match able.mx_types.contains(&spec.type_a) {
            true => self.sometimes(
                1,
                "--scales",
                &[Scales::None, Scales::Tensor, Scales::Mx, Scales::Mx, Scales::MxSwizzled],
            ),
            false if spec.accumulator().is_integer() => None,
            false => self.sometimes(8, "--scales", &[Scales::Tensor]),
        };
        spec.scales = scales.unwrap_or_default();
    }

    /// Gives the tile.
    fn gemm_tiling(&mut self, spec: &GemmSpec, able: &Capabilities) -> [u32; 3] {
        let default =
            spec.resolved().ok().and_then(|resolved| resolved.tile).map_or([128; 3], |tile| tile.0);
        let mut tile = default;
        // Only large tiles are refilled piece by piece, or fetch long batches of scales.
        let is_narrow = spec.type_a.bits() < 8 || spec.type_b.bits() < 8;
        if !self.one_in(if is_narrow { 3 } else { 12 }) {
            let sides: &[u32] =
                if self.one_in(10) { &[128, 160, 192, 256] } else { &[32, 64, 64, 96, 128] };
            let instructions = spec.target.processor().matrix_instructions();
            let deepest = instructions
                .filter(|matrix| matrix.accepts(spec.type_a, spec.type_b))
                .map(|matrix| matrix.k)
                .max();
            tile = [
                self.pick(sides),
                self.pick(sides),
                deepest.unwrap_or(default[2]) * self.pick(&[1, 2, 2, 4]),
            ];
            self.push("--tile", Extents(tile));
            self.sometimes(2, "--waves", &[1, 2, 2, 3, 4, 4, 6, 8, 8]);
        }
        self.sometimes(3, "--stages", &[1, 2, 3, 4]);
        if able.direct_to_lds && self.one_in(3) {
            self.words.push(format!("--direct-to-lds={}", self.rng.bool()));
        }
        self.sometimes(4, "--group-size", &[1, 2, 3, 8]);
        self.sometimes(4, "--chiplets", &[1, 2, 6, 8]);
        if self.sometimes(8, "--split-k", &[2, 3, 7]).is_none() {
            self.sometimes(7, "--stream-k", &[1, 2, 3, 5, 13]);
        }
        tile
    }

    fn attention(&mut self) {
        self.one_of("--head-dim", &[64, 128, 64, 128, 20, 72, 96, 192, 256]);
        self.sometimes(5, "--head-dim-v", &[8, 64, 128, 160]);
        self.sometimes(3, "--window", &[1, 30, 64, 200]);
        self.sometimes(4, "--softcap", &[0.5, 30.0, 1e4]);
        self.sometimes(3, "--layout", &["bhsd", "bshd", "qkv"]);
        self.sometimes(8, "--scale", &[-0.1, 0.0, 1.0, 1e7]);
        for flag in ["--causal", "--sinks", "--lse"] {
            self.words.push(format!("{flag}={}", self.rng.bool()));
        }
        let (heads, kv_heads) = self.pick(&[(1, 1), (1, 1), (2, 1), (2, 2), (4, 2)]);
        self.push("--heads", heads);
        self.push("--kv-heads", kv_heads);
        if self.one_in(3) {
            self.words.push("--varlen".to_owned());
            let sequences = self.rng.u32(1..=3);
            for flag in ["--seqs", "--seqs-k"] {
                let lengths: Vec<_> =
                    (0..sequences).map(|_| self.size(64, 5).to_string()).collect();
                self.push(flag, lengths.join(","));
            }
            return;
        }
        self.sometimes(6, "--batch", &[2]);
        for flag in ["--seq", "--seq-k"] {
            let length = self.size(64, 5);
            self.push(flag, length);
        }
    }

    fn decode(&mut self) {
        let is_mla = self.one_in(5);
        self.words.push(format!("--mla={is_mla}"));
        let cache =
            self.one_of("--cache", &["nhd", "hnd", "blocked"][..if is_mla { 2 } else { 3 }]);
        if cache == "blocked" {
            self.one_of("--page-size", &[1, 4, 16, 16, 32, 64, 128]);
            self.sometimes(2, "--head-dim", &[32, 64, 80, 96, 256]);
        } else {
            self.one_of("--page-size", &[1, 1, 2, 7, 16, 16, 24, 64, 528]);
            if !is_mla && self.sometimes(2, "--head-dim", &[20, 64, 72, 96, 192, 256]).is_some() {
                self.sometimes(4, "--head-dim-v", &[64, 128]);
            }
        }
        self.sometimes(3, "--type-kv", &["fp8", "fp8", "bf8"]);
        self.sometimes(3, "--window", &[1, 5, 64, 100, 500]);
        self.sometimes(4, "--softcap", &[5, 50, 1000]);
        for switch in ["--sinks", "--lse"] {
            let is_on = self.one_in(3);
            self.words.push(format!("{switch}={is_on}"));
        }
        self.sometimes(6, "--tile", &["32x64", "16x128", "32x128"]);
        self.sometimes(6, "--waves", &[1, 2, 4, 8]);
        self.sometimes(4, "--splits", &[1, 2, 5]);
        let (heads, kv_heads) = self.pick(&[(1, 1), (6, 1), (7, 1), (16, 1), (2, 2), (8, 2)]);
        self.push("--heads", heads);
        self.push("--kv-heads", kv_heads);
        self.sometimes(3, "--seq", &[2, 3, 5]);
        let lengths: Vec<_> =
            (0..self.rng.u32(1..4)).map(|_| self.size(64, 10).to_string()).collect();
        self.push("--seqs-k", lengths.join(","));
    }

    fn rows(&mut self, command: &str, able: &Capabilities) {
        let cols = self.one_of("--cols", &[1, 64, 100, 576, 1024, 2880, 4096, 5000, 14336, 40000]);
        let size = [self.size(if cols > 5000 { 1 } else { 4 }, 3), self.size(cols, 2)];
        self.push("--size", Extents(size));
        if self.sometimes(4, "--waves", &[1, 2, 3, 4, 8]).is_none() {
            self.sometimes(6, "--tile-rows", &[1, 2, 4, 16]);
        }
        self.sometimes(3, "--turns", &[2, 3]);
        if self.one_in(4) {
            self.words.push("--in-place".to_owned());
        }
        if command == "rmsnorm" {
            self.words.push(format!("--residual={}", self.rng.bool()));
            let outputs =
                [DataType::F32, DataType::Bf16, DataType::I8, DataType::Fp8, DataType::Bf8];
            let has_fp8 = able.gemm_types.contains(&DataType::Fp8);
            self.sometimes(2, "--type-y", &outputs[..if has_fp8 { 5 } else { 3 }]);
        } else if cols == 40000 {
            self.words.push(format!("--spread={}", self.rng.bool()));
        }
    }
}
