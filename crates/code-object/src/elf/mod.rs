//! The ELF container of an HSA code object.

mod linked;
mod read;
mod write;

use gpu_arch::{NamedTarget, Processor, TargetAlias};
pub(crate) use read::read;
pub(crate) use write::write;

use crate::ReadError;

const OS_ABI_HSA: u8 = 64;
/// `EI_ABIVERSION` is the code object version less this.
const FIRST_VERSION: u8 = 2;
const NOTE_OWNER: &[u8] = b"AMDGPU";
const NOTE_METADATA: u32 = 32;
const DESCRIPTOR_SUFFIX: &str = ".kd";

const XNACK_SHIFT: u32 = 8;
const SRAMECC_SHIFT: u32 = 10;
const GENERIC_VERSION_SHIFT: u32 = 24;
const FEATURE_ANY: u32 = 1;
const FEATURE_OFF: u32 = 2;
const FEATURE_ON: u32 = 3;

/// The header's `e_flags`.
fn flags(NamedTarget { target, alias }: NamedTarget) -> u32 {
    let setting = |setting| match setting {
        _ if !target.limits().has_target_features => 0,
        None => FEATURE_ANY,
        Some(false) => FEATURE_OFF,
        Some(true) => FEATURE_ON,
    };
    alias.map_or(target.processor().elf_machine(), |alias| alias.elf_machine)
        | u32::from(alias.is_some_and(TargetAlias::is_generic)) << GENERIC_VERSION_SHIFT
        | setting(target.xnack()) << XNACK_SHIFT
        | setting(target.sramecc()) << SRAMECC_SHIFT
}

fn target(flags: u32) -> Result<NamedTarget, ReadError> {
    let processors =
        Processor::ALL.iter().map(|processor| (processor.name(), processor.elf_machine()));
    let aliases = TargetAlias::ALL.iter().map(|alias| (alias.name, alias.elf_machine));
    let machine = processors.chain(aliases).find(|(_, number)| *number == flags & 0xff);
    let (processor, _) = machine.ok_or(ReadError::Processor(flags & 0xff))?;
    let setting = |name, shift: u32| match flags >> shift & 3 {
        FEATURE_OFF => format!(":{name}-"),
        FEATURE_ON => format!(":{name}+"),
        _ => String::new(),
    };
    let id = format!(
        "{processor}{}{}",
        setting("sramecc", SRAMECC_SHIFT),
        setting("xnack", XNACK_SHIFT)
    );
    id.parse().map_err(|error| ReadError::Corrupt(format!("{error}")))
}
