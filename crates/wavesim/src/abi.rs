//! What the runtime and the hardware prepare for a kernel, after LLVM's AMDGPU user guide.

use isa::{
    ArgumentKind,
    DescriptorField::{self, *},
};

use crate::{
    Launch,
    alu::number::Mode,
    launch::Run,
    operands::{PRIVATE_APERTURE, SHARED_APERTURE},
    registers::{Bits, EXEC, LANES, MODE, Registers, TTMP, low_bits},
};

/// The segment starts with the dispatch packet and the queue, and the arguments follow.
const QUEUE: usize = 64;
pub(crate) const ARGUMENTS: usize = 320;

fn put(segment: &mut [u8], at: usize, bytes: usize, value: u64) {
    if let (Some(slot), Some(value)) =
        (segment.get_mut(at..at + bytes), value.to_le_bytes().get(..bytes))
    {
        slot.copy_from_slice(value);
    }
}

/// The bytes of dispatch packet, queue and arguments. Compilers widen loads of the last arguments to
/// a whole cache line.
pub(crate) fn segment_bytes(launch: &Launch) -> usize {
    let declared = launch.kernel.description.descriptor.kernarg_bytes() as usize;
    ARGUMENTS + declared.max(launch.arguments.len()).next_multiple_of(64)
}

/// The dispatch packet, the queue and the arguments, hidden ones included, to be put at `address`.
pub(crate) fn segment(launch: &Launch, address: u64) -> Vec<u8> {
    let mut segment = vec![0; segment_bytes(launch)];
    segment[ARGUMENTS..][..launch.arguments.len()].copy_from_slice(launch.arguments);
    let (grid, size) = (launch.grid.map(u64::from), launch.workgroup.map(u64::from));
    let dimensions =
        (0..3).rfind(|&axis| grid[axis] * size[axis] > 1).map_or(1, |axis| axis as u64 + 1);
    put(&mut segment, 2, 2, dimensions);
    for axis in 0..3 {
        put(&mut segment, 4 + 2 * axis, 2, size[axis]);
        put(&mut segment, 12 + 4 * axis, 4, grid[axis] * size[axis]);
    }
    put(&mut segment, 24, 4, launch.scratch_bytes().into());
    put(&mut segment, 28, 4, launch.lds_bytes());
    put(&mut segment, 40, 8, address + ARGUMENTS as u64);
    put(&mut segment, QUEUE + 64, 4, SHARED_APERTURE >> 32);
    put(&mut segment, QUEUE + 68, 4, PRIVATE_APERTURE >> 32);
    for argument in &launch.kernel.description.arguments {
        let ArgumentKind::Hidden(name) = &argument.kind else { continue };
        let axis = ["_x", "_y", "_z"].iter().position(|axis| name.ends_with(axis));
        let value = match (&name[..name.len() - if axis.is_some() { 2 } else { 0 }], axis) {
            ("hidden_block_count", Some(axis)) => grid[axis],
            ("hidden_group_size", Some(axis)) => size[axis],
            ("hidden_grid_dims", _) => dimensions,
            ("hidden_dynamic_lds_size", _) => launch.dynamic_lds.into(),
            ("hidden_shared_base", _) => SHARED_APERTURE >> 32,
            ("hidden_private_base", _) => PRIVATE_APERTURE >> 32,
            ("hidden_queue_ptr", _) => address + QUEUE as u64,
            _ => 0,
        };
        put(&mut segment, ARGUMENTS + argument.offset as usize, argument.size as usize, value);
    }
    segment
}

/// The registers with which wave `wave` of workgroup `id` starts.
pub(crate) fn initial_registers(run: &Run, id: [u32; 3], wave: usize) -> Registers {
    let (kernel, launch) = (run.kernel, run.launch);
    let descriptor = &kernel.description.descriptor;
    let lanes = kernel.lanes();
    let mut registers = Registers::new(lanes, kernel.vectors, launch.checks);

    let mut next = 0;
    for (field, dwords) in
        DescriptorField::USER_SGPRS.iter().copied().filter(|(field, _)| descriptor.enabled(*field))
    {
        let value: u128 = match field {
            UserSgprPrivateSegmentBuffer => {
                1 << kernel.processor().buffer_descriptor().add_lane.shift
            }
            UserSgprDispatchPtr => run.segment_address.into(),
            UserSgprQueuePtr => (run.segment_address + QUEUE as u64).into(),
            UserSgprKernargSegmentPtr => (run.segment_address + ARGUMENTS as u64).into(),
            UserSgprPrivateSegmentSize => launch.scratch_bytes().into(),
            _ => 0,
        };
        for dword in 0..dwords {
            registers.set_word(next, (value >> (32 * dword)) as u32);
            next += 1;
        }
    }
    let abi = kernel.processor().abi();
    let user_sgprs =
        descriptor.get(UserSgprCount).min(descriptor.target().limits().user_sgprs) as usize;
    if launch.preload || abi.preload_stub_bytes.is_none() {
        let dwords = run.segment[ARGUMENTS..].as_chunks().0.iter();
        let preloaded = dwords.skip(descriptor.get(UserSgprKernargPreloadOffset) as usize);
        for (index, dword) in (next..user_sgprs)
            .zip(preloaded.take(descriptor.get(UserSgprKernargPreloadLength) as usize))
        {
            registers.set_word(index, u32::from_le_bytes(*dword));
        }
    }

    let threads = launch.threads() as usize;
    let wanted = [SystemSgprWorkgroupIdX, SystemSgprWorkgroupIdY, SystemSgprWorkgroupIdZ]
        .map(|field| descriptor.enabled(field));
    if !abi.ids_in_trap_registers {
        let info =
            u32::from(wave == 0) << 31 | (wave as u32) << 20 | threads.div_ceil(lanes) as u32;
        let others = [
            (descriptor.enabled(SystemSgprWorkgroupInfo), info),
            (descriptor.enabled(SystemSgprPrivateSegmentWavefrontOffset), 0),
        ];
        let values = wanted.into_iter().zip(id).chain(others).filter(|(wanted, _)| *wanted);
        (user_sgprs..).zip(values).for_each(|(index, (_, value))| registers.set_word(index, value));
    } else {
        let has_yz = wanted[1] || wanted[2];
        registers.set_word(TTMP + 9, id[0]);
        registers.set_word(TTMP + 8, u32::from(has_yz) << 30 | (wave as u32) << 25);
        if has_yz {
            registers.set_word(TTMP + 7, id[1] & 0xFFFF | if wanted[2] { id[2] << 16 } else { 0 });
        }
    }

    let exec = low_bits((threads - wave * lanes).min(lanes) as u32);
    registers.set_scalar(EXEC, 64, Bits::known(exec));
    let [width, height, _] = launch.workgroup;
    let coordinates = |lane: usize| {
        let thread = (wave * lanes + lane) as u32;
        [thread % width, thread / width % height, thread / (width * height)]
    };
    let axes = descriptor.get(SystemVgprWorkitemId).min(2) as usize + 1;
    if descriptor.target().limits().packed_workitem_ids {
        let packed = |lane| {
            (0..axes).fold(0, |packed, axis| packed | coordinates(lane)[axis] << (10 * axis))
        };
        registers.set_row(0, exec, &std::array::from_fn::<_, LANES, _>(packed), None);
    } else {
        for axis in 0..axes {
            registers.set_row(
                axis,
                exec,
                &std::array::from_fn(|lane| coordinates(lane)[axis]),
                None,
            );
        }
    }

    let fields = [
        (FloatRoundMode32, 0),
        (FloatRoundMode1664, 2),
        (FloatDenormMode32, 4),
        (FloatDenormMode1664, 6),
        (Dx10Clamp, 8),
        (IeeeMode, 9),
    ];
    let mode =
        fields.into_iter().fold(0, |mode, (field, shift)| mode | descriptor.get(field) << shift);
    registers
        .set_word(MODE, mode | if descriptor.enabled(Fp16Overflow) { Mode::SATURATE } else { 0 });
    registers
}
