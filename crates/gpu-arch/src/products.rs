//! Named GPUs, from AMD's white papers and ROCm's specification table.

use crate::Processor::{self, *};

/// A GPU as one HIP device sees it: one die of an MI250.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Product {
    /// The marketing name, without spaces.
    pub name: &'static str,
    /// Its architecture.
    pub processor: Processor,
    /// Groups of SIMDs that share one LDS: CUs on gfx9, WGPs on gfx12.
    pub units: u32,
    /// Chiplets, each with an L2 of its own. Workgroups go to them in turn.
    pub chiplets: u32,
    /// Peak shader clock.
    pub peak_mhz: u32,
    /// Peak memory bandwidth in GB/s.
    pub memory_gbps: u32,
    /// The L2 of one chiplet, in MiB.
    pub l2_mib: u32,
    /// The cache between the L2s and memory, in MiB, or 0.
    pub last_cache_mib: u32,
}

const fn product(
    name: &'static str,
    processor: Processor,
    units: u32,
    chiplets: u32,
    peak_mhz: u32,
    memory_gbps: u32,
    [l2_mib, last_cache_mib]: [u32; 2],
) -> Product {
    Product { name, processor, units, chiplets, peak_mhz, memory_gbps, l2_mib, last_cache_mib }
}

impl Product {
    /// Every known product. The first of each processor is its representative.
    pub const ALL: &'static [Self] = &[
        product("MI100", Gfx908, 120, 1, 1502, 1200, [8, 0]),
        product("MI250X", Gfx90a, 110, 1, 1700, 1600, [8, 0]),
        product("MI250", Gfx90a, 104, 1, 1700, 1600, [8, 0]),
        product("MI210", Gfx90a, 104, 1, 1700, 1600, [8, 0]),
        product("MI300X", Gfx942, 304, 8, 2100, 5300, [4, 256]),
        product("MI300A", Gfx942, 228, 6, 2100, 5300, [4, 256]),
        product("MI325X", Gfx942, 304, 8, 2100, 6000, [4, 256]),
        product("MI355X", Gfx950, 256, 8, 2400, 8000, [4, 256]),
        product("MI350X", Gfx950, 256, 8, 2200, 8000, [4, 256]),
        product("RX9060XT", Gfx1200, 16, 1, 3130, 320, [4, 32]),
        product("RX9070XT", Gfx1201, 32, 1, 2970, 640, [8, 64]),
        product("RX9070", Gfx1201, 28, 1, 2520, 640, [8, 64]),
        product("MI455X", Gfx1250, 256, 8, 2400, 23300, [24, 0]),
    ];

    /// The product called `name`, whatever its letter case, spaces and hyphens, with or without
    /// the words that HIP puts around it: `AMD Instinct MI300X VF`. Of two names, as in
    /// `MI250X/MI250`, the first counts.
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = name.split('/').next()?.replace([' ', '-', '_'], "").to_ascii_uppercase();
        let brands = ["AMD", "INSTINCT", "RADEON"].iter();
        let name = brands.fold(&*name, |name, brand| name.strip_prefix(brand).unwrap_or(name));
        let forms = ["VF", "HF", "OAM"].iter();
        let name = forms.fold(name, |name, form| name.strip_suffix(form).unwrap_or(name));
        Self::ALL.iter().find(|product| product.name == name)
    }

    /// The products built on `processor`.
    pub fn of(processor: Processor) -> impl Iterator<Item = &'static Self> {
        Self::ALL.iter().filter(move |product| product.processor == processor)
    }

    /// The product assumed when only a processor is named.
    pub fn representing(processor: Processor) -> &'static Self {
        Self::of(processor).next().expect("every processor has a product")
    }
}
