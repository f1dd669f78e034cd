//! Requests with quantised, pre-shuffled or gated weights, and for experts.

use wavesmith::{
    Capabilities,
    DataType::{self, *},
    GemmSpec,
    kernels::{Extents, Layout, Routing, Scales},
};

use super::Line;

pub(super) const WEIGHTS: [DataType; 5] = [I4, I8, Fp8, Fp4, Bf16];
const EPILOGUES: [&str; 3] = ["gelu(gate) * up", "relu(gate + bias) * (up + 1)", "gate*x_col - up"];

impl Line {
    pub(super) fn weights(&mut self, mut spec: GemmSpec, able: &Capabilities, experts: bool) {
        self.weight_types(&mut spec, able);
        let layouts = if experts { &[Layout::NN][..] } else { &Layout::ALL };
        spec.layout = self.sometimes(6, "--layout", layouts).unwrap_or(spec.layout);
        spec.preshuffled = spec.layout == Layout::TN && self.switch(3, "--preshuffled");
        spec.gated = self.switch(3, "--gated");
        if spec.gated {
            self.sometimes(3, "--epilogue", &EPILOGUES);
        }

        let depths =
            [spec.resolved().ok().and_then(|it| it.tile).map_or(128, |tile| tile.0[2]), 128];
        let tile = [self.pick(&[64, 64, 128]), self.pick(&[16, 16, 32, 64]), self.pick(&depths)];
        self.push("--tile", Extents(tile));
        self.sometimes(4, "--waves", &[1, 2, 4, 8]);
        self.sometimes(4, "--stages", &[1, 2, 3, 5]);
        let (tiles, granules) = ([2, 2, 5], spec.size_granules());
        let mut size = [0, 1, 2].map(|axis| self.size(tile[axis], tiles[axis]));
        // A long table of experts is counted in another way.
        if experts && self.one_in(12) {
            size = [size[0].min(24), self.rng.u32(250..700), size[2].min(40)];
        }
        let size = [0, 1, 2].map(|axis| size[axis].next_multiple_of(granules[axis]));
        self.push("--size", Extents(size));
        if experts {
            let count = self.one_of("--experts", &[1, 2, 3, 5, 9]);
            let top_k = self.rng.u32(1..=count.min(5));
            self.push("--top-k", top_k);
            self.one_of("--routing", &Routing::ALL);
            self.switch(4, "--gather=false");
            self.switch(4, "--combine=false");
        } else {
            self.sometimes(6, "--batch", &[2]);
            self.sometimes(4, "--beta", if spec.gated { &[] } else { &[1] });
            if self.sometimes(3, "--split-k", &[2, 2, 3, 5, 11]).is_none() {
                self.sometimes(3, "--stream-k", &[2, 5, 13]);
            }
        }
    }

    /// Adds `word` one time in `times`.
    fn switch(&mut self, times: u32, word: &str) -> bool {
        let is_on = self.one_in(times);
        self.words.extend(is_on.then(|| word.to_owned()));
        is_on
    }

    fn weight_types(&mut self, spec: &mut GemmSpec, able: &Capabilities) {
        let weights = spec.type_a;
        if weights == Bf16 {
            return;
        }
        if !(weights != I4 && able.gemm_types.contains(&weights) && self.one_in(2)) {
            spec.type_b = self.one_of("--type-b", &[F16, Bf16]);
        }
        self.sometimes(2, "--type-d", &[F16, Bf16, F32]);
        let group = Scales::Group(self.pick(&[16, 32, 64, 128, 128]));
        let scales: &[Scales] = match (weights, spec.has_quantised_weights()) {
            (Fp4, _) => &[Scales::Mx],
            (_, false) => &[Scales::RowCol, Scales::Block128],
            (Fp8, true) => &[Scales::Tensor, Scales::RowCol, Scales::Block128, Scales::Mx, group],
            _ => &[Scales::RowCol, group, group],
        };
        spec.scales = self.one_of("--scales", scales);
        spec.zero_points =
            weights.is_integer() && spec.has_quantised_weights() && self.switch(2, "--zero-points");
    }
}
