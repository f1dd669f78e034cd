//! Runs the same requests through both strategies, and shows how many registers each needs.

use gpu_arch::{Processor, RegisterFile};
use regalloc::{AllocationError, AllocationOptions, RegisterAllocator, Strategy};

fn main() -> Result<(), AllocationError> {
    let limits = Processor::Gfx942.limits();
    for strategy in [Strategy::FirstFit, Strategy::PerfectFit] {
        let mut vgprs =
            RegisterAllocator::new(RegisterFile::Vector, limits.vgprs).with_strategy(strategy);
        let options = |dwords| AllocationOptions::natural(limits, RegisterFile::Vector, dwords);

        let fragment = vgprs.allocate(4, options(4))?;
        let _address = vgprs.allocate(2, options(2))?;
        let temporary = vgprs.allocate(1, options(1))?;
        let _lane = vgprs.allocate(1, options(1))?;
        vgprs.free(&fragment);
        vgprs.free(&temporary);

        // First fit breaks up the fragment's hole for one register, so the next one cannot use it.
        let _offset = vgprs.allocate(1, options(1))?;
        let _next_fragment = vgprs.allocate(4, options(4))?;
        println!("{strategy:?}: {} VGPRs (live: {})", vgprs.high_water_mark(), vgprs.live());
    }
    Ok(())
}
