//! Building one kernel, instruction by instruction.
//!
//! Each file adds one service's methods to [`Context`].

mod access;
mod arguments;
mod brancher;
mod buffer;
mod copier;
mod crasher;
mod finish;
mod global;
mod immediate;
mod launch;
mod lds;
mod opcodes;
mod streams;
mod sync;
mod tags;
mod tensor;

pub use access::{BufferAccess, Cache, GlobalAccess, LdsAccess, Width};
pub use brancher::Condition;
pub use finish::Diagnostics;
use gpu_arch::{OpcodeFlags, Processor, RegisterFile, Target};
use isa::{
    Instruction, KernelDescription, Labels, Opcode, Operand, Register, Text, VirtualRegister,
    WaitCount,
};
use regalloc::{AllocationOptions, LdsAllocator};
use sched_observers::Observer;
pub use tags::Tag;
pub(crate) use tensor::{TensorDescriptor, TensorTile};

use crate::{
    Error, Options, Resource,
    schedule::{Marker, ObserverFactory, Value},
};

/// Far more than fits an instruction cache, and little enough to refuse within a second.
const MAX_INSTRUCTIONS: usize = 1 << 20;
/// The most registers that an operand can name.
const MAX_DWORDS: u32 = 255;
const MAX_WORKGROUP_THREADS: u32 = 1024;

/// One kernel under construction.
///
/// Emit instructions in an order that would be right if run as it stands, over virtual registers
/// that may be written any number of times. [`finish`](Self::finish) reorders them, places and
/// frees the registers, and adds waits and nops.
///
/// Methods that emit do not fail. The first fault is kept, and `finish` returns it.
///
/// # The contract
///
/// - A value is a run of 1 to 255 adjacent registers, and may be written whole or by `part`. Naming
///   one value as both C and D of an MFMA ties them. A new value never overlaps the other operands
///   of the instruction that first writes it.
/// - A value keeps the same registers from its first mention to its last. It also keeps them
///   throughout any loop that it enters from outside, or that reads what an earlier iteration left
///   in it.
/// - Memory accesses are ordered by what they name: `LdsAccess::region` for LDS, and a `memory`
///   number for global memory. An access that names nothing may touch everything in its space.
/// - A barrier orders only the regions that it names, or all memory if it names none.
/// - A write of SCC that nothing reads may move, but never to between another write and its reader.
/// - Nothing crosses a label, branch, wait, nop, `s_setprio`, cache operation or `fence`.
/// - A kernel may have 2²⁰ instructions. Its blocks times the dwords of the values that cross them
///   may be 2²⁷.
///
/// `finish_with_diagnostics` also returns a listing with each instruction's status and the live
/// registers, however far it got.
///
/// # Helpers
///
/// These methods hide the differences between targets.
///
/// | Subject | Methods | Notes |
/// |---|---|---|
/// | Arguments | `argument`, `derived_argument`, `declare_argument`, `release_argument` | The first arguments are preloaded where the hardware can do that, with a stub that loads them under older firmware. The rest are loaded at entry, or at first use with `lazy_arguments`. |
/// | Ids | `workgroup_id`, `workitem_id`, `vcc`, `exec` | The work-item id is flat, whatever the workgroup's shape. |
/// | Buffers | `buffer_descriptor`, `set_buffer_base`, `set_buffer_bytes`, `advance_buffer`, `shrink_buffer`, `buffer_load`, `buffer_store`, `buffer_atomic_add`, `set_m0`, `buffer_load_to_lds` | An offset too large for the instruction goes into the lane's offset, which every bounds check counts. |
/// | Global, scalar | `global_load`, `global_store`, `global_atomic_add`, `global_load_to_lds`, `scalar_load` | Under an EXEC mask, mark a load `masked`. |
/// | LDS | `allocate_lds`, `free_lds`, `lds_read`, `lds_read_transposed`, `lds_write` | `LdsAccess::modelled` gives the addresses from which conflicts are priced. |
/// | Synchronisation | `barrier`, `release`, `acquire`, `set_priority` | Release and acquire are clang 22's sequences for agent scope. |
/// | Copies | `copy`, `copy_if_scc`, `fill`, `pack`, `in_file` | They work between any two register files. |
/// | Branches | `label`, `place`, `jump`, `branch_if`, `end_program` | |
/// | Assertions | `crash`, `assert` | Asserts emit nothing unless `Options::asserts` is set. |
/// | Workspaces | `allocate_scratch`, `scratch_bytes`, `scratch_pointer` | One workspace for each policy, sized at launch. |
/// | Tags | `tagged_register`, `bind_tag`, `tagged`, `delete_tag`, `scope` | |
/// | Random | `random`, `set_random_seed` | |
/// | By hand | `peek`, `schedule`, `stream`, `locked`, `capture`, `add_observer` | |
///
/// A gfx1250 kernel starts by setting the replay mode, and then with the lone `global_prefetch_b8`
/// that LLVM after version 22 puts at every entry point to avoid a hardware fault.
///
/// A load into half a register (`Width::Half`) is one instruction only with `:sramecc-` or on RDNA.
/// Elsewhere the hardware may clear the other half, so the load goes through a temporary.
///
/// # Streams and locks
///
/// `stream` makes a sequence that keeps its own order, and that the scheduler interleaves with the
/// streams beside it. Dependences between streams hold as if they ran one after another. `locked`
/// protects a section of a stream, which starts only once all of it can run:
///
/// 1. Locks nest in the order `Branch`, `M0`, `Vcc`, `Scc`. They are released innermost first,
///    before the stream ends.
/// 2. Under `Branch` or `Scc`, no other stream runs.
/// 3. Under `M0` or `Vcc`, other streams run, but cannot take the same lock or `Branch`.
/// 4. In a stream, a label or branch needs `Branch`. Reading SCC, VCC or M0 needs that register's
///    lock, or one under which no other stream runs.
pub struct Context {
    target: Target,
    options: Options,
    kernel: KernelDescription,
    labels: Labels,
    opcodes: opcodes::Opcodes,
    values: Vec<Value>,
    instructions: Vec<Instruction>,
    fault: Option<Error>,
    in_stream: bool,
    held_locks: Vec<isa::Dependency>,
    arguments: arguments::Arguments,
    ids: launch::Ids,
    lds: LdsAllocator,
    tags: tags::Tags,
    random: fastrand::Rng,
    observers: Vec<ObserverFactory>,
    preview: Option<Box<immediate::Preview>>,
}

impl Context {
    /// An empty kernel called `name`, whose workgroups are one wave until told otherwise.
    pub fn for_target(target: impl Into<Target>, name: &str, options: Options) -> Self {
        let target = target.into();
        let mut kernel = KernelDescription::new(name, target);
        kernel.set_workgroup_size([target.limits().wave_size, 1, 1]);
        kernel.launch_mut();
        Self {
            target,
            kernel,
            labels: Labels::default(),
            opcodes: opcodes::Opcodes::new(),
            values: Vec::new(),
            instructions: Vec::new(),
            fault: None,
            in_stream: false,
            held_locks: Vec::new(),
            arguments: arguments::Arguments::default(),
            ids: launch::Ids::default(),
            lds: LdsAllocator::new(target.limits().lds_bytes),
            tags: tags::Tags::default(),
            random: fastrand::Rng::with_seed(options.seed),
            observers: Vec::new(),
            preview: None,
            options,
        }
    }

    /// What the kernel runs on.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The target's processor.
    pub fn processor(&self) -> Processor {
        self.target.processor()
    }

    /// The settings of this generation.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The kernel's descriptor, arguments and launch rule so far.
    pub fn kernel(&self) -> &KernelDescription {
        &self.kernel
    }

    /// The kernel's description, for editing. `finish` sets the register, LDS and launch fields.
    pub fn kernel_mut(&mut self) -> &mut KernelDescription {
        &mut self.kernel
    }

    /// Lanes in a wave.
    pub fn wave_size(&self) -> u32 {
        self.target.limits().wave_size
    }

    /// Waves in a workgroup.
    pub fn waves(&self) -> u32 {
        self.kernel.waves()
    }

    /// Sets the work-items of a workgroup along x, y and z. They decide the register budget.
    pub fn set_workgroup_size(&mut self, size: [u32; 3]) {
        let threads = size.into_iter().fold(1, u32::saturating_mul);
        if (1..=MAX_WORKGROUP_THREADS).contains(&threads) {
            self.kernel.set_workgroup_size(size);
        } else {
            let message = format!(
                "a workgroup of {size:?} has {threads} work-items; use 1 to {MAX_WORKGROUP_THREADS}"
            );
            self.fail(Error::limit(Resource::WorkgroupSize, message));
        }
    }

    /// As much of VCC as a wave uses. The other special registers are constants of [`Register`].
    pub fn vcc(&self) -> Register {
        Register::vcc(self.wave_size())
    }

    /// As much of EXEC as a wave uses.
    pub fn exec(&self) -> Register {
        Register::exec(self.wave_size())
    }

    /// A new value of `dwords` adjacent registers, aligned as hardware needs.
    pub fn register(&mut self, file: RegisterFile, dwords: u32) -> VirtualRegister {
        self.named_register("", file, dwords)
    }

    /// A new value, with a name for error messages.
    #[inline]
    pub fn named_register(
        &mut self,
        name: impl Into<Text>,
        file: RegisterFile,
        dwords: u32,
    ) -> VirtualRegister {
        let options = AllocationOptions::natural(self.target.limits(), file, dwords);
        self.constrained_register(name, file, dwords, options)
    }

    /// A new value that goes only where `options` allow. It is always one chunk.
    ///
    /// Scale operands need no options: they are kept in gfx1250's low bank anyway.
    #[inline]
    pub fn constrained_register(
        &mut self,
        name: impl Into<Text>,
        file: RegisterFile,
        dwords: u32,
        options: AllocationOptions,
    ) -> VirtualRegister {
        let has_file = file != RegisterFile::Accumulator || self.target.limits().agprs > 0;
        if !(has_file && (1..=MAX_DWORDS).contains(&dwords) && options.is_valid()) {
            self.refuse_value(file, dwords, options);
        }
        let register = VirtualRegister::new(self.values.len() as u32, file, dwords.max(1));
        self.values.push(Value { register, options, fixed: None, name: name.into() });
        register
    }

    #[cold]
    fn refuse_value(&mut self, file: RegisterFile, dwords: u32, options: AllocationOptions) {
        self.fail(if (1..=MAX_DWORDS).contains(&dwords) && options.is_valid() {
            Error::unsupported(format!("{} has no {file}s", self.processor()))
        } else {
            Error::internal(format!(
                "a value of {dwords} registers with {options:?}; it must have 1 to {MAX_DWORDS}, \
                 and a phase less than its alignment"
            ))
        });
    }

    /// Makes room for `count` more instructions, and for the values that they write.
    pub(crate) fn reserve(&mut self, count: usize) {
        self.instructions.reserve(count);
        self.values.reserve(count / 4);
    }

    /// How many instructions have been emitted, and not taken.
    pub(crate) fn emitted(&self) -> usize {
        self.instructions.len()
    }

    /// The emitted instructions from `index` on.
    pub(crate) fn emitted_from(&self, index: usize) -> &[Instruction] {
        &self.instructions[index..]
    }

    /// Takes the last instruction back.
    pub(crate) fn retract(&mut self) {
        self.instructions.pop();
    }

    /// Puts `code` before the emitted instruction at `index`.
    pub(crate) fn insert(&mut self, index: usize, code: Vec<Instruction>) {
        self.instructions.splice(index..index, code);
    }

    /// Makes `code` what has been emitted so far, and the other way round.
    pub(crate) fn swap_emitted(&mut self, code: &mut Vec<Instruction>) {
        self.release_arguments();
        self.preview = None;
        std::mem::swap(&mut self.instructions, code);
    }

    /// The operation `mnemonic` with all its operands in printed order, not yet emitted.
    #[inline]
    pub fn instruction(&mut self, mnemonic: &str, operands: &[Operand]) -> Instruction {
        match self.opcode(mnemonic) {
            Some(opcode) => Instruction::new(opcode, operands),
            None => {
                self.refuse_mnemonic(mnemonic);
                Instruction::default()
            }
        }
    }

    #[cold]
    fn refuse_mnemonic(&mut self, mnemonic: &str) {
        let processor = self.processor();
        self.fail(Error::unsupported(format!("{processor} has no instruction `{mnemonic}`")));
    }

    /// Emits the operation `mnemonic`, with all its operands in printed order.
    pub fn op(&mut self, mnemonic: &str, operands: &[Operand]) {
        match self.opcode(mnemonic) {
            Some(opcode) => self.emit_operation(opcode, operands),
            None => self.refuse_mnemonic(mnemonic),
        }
    }

    /// Emits [`Instruction::new`] of these, without moving it.
    pub(crate) fn emit_operation(&mut self, opcode: Opcode, operands: &[Operand]) {
        if self.only_appends() {
            self.instructions.push_mut(Instruction::default()).set_operation(opcode, operands);
        } else {
            self.emit(Instruction::new(opcode, operands));
        }
    }

    /// Whether emitting an operation does nothing but append it.
    #[inline]
    fn only_appends(&self) -> bool {
        self.instructions.len() < MAX_INSTRUCTIONS && self.options.debug_waits == Default::default()
    }

    /// Appends an instruction. The scheduler may move it as far as its operands allow.
    pub fn emit(&mut self, instruction: Instruction) {
        if instruction.defined_label().is_some() {
            self.release_arguments();
        }
        if self.only_appends() {
            self.instructions.push(instruction);
        } else if self.instructions.len() < MAX_INSTRUCTIONS {
            self.emit_with_debug_waits(instruction);
        } else {
            self.fail_with(|| {
                let message = format!("more than {MAX_INSTRUCTIONS} instructions; unroll less");
                Error::limit(Resource::KernelSize, message)
            });
        }
    }

    #[cold]
    fn emit_with_debug_waits(&mut self, mut instruction: Instruction) {
        let waits = self.options.debug_waits;
        let zero = WaitCount::zero(self.processor());
        if waits.before_branch && instruction.branch_target().is_some()
            || waits.before_barrier && instruction.is(OpcodeFlags::BARRIER)
        {
            instruction.add_wait(zero);
        }
        let after = waits.after_load && instruction.is(OpcodeFlags::LOAD)
            || waits.after_store && instruction.is(OpcodeFlags::STORE);
        self.instructions.push(instruction);
        self.instructions.extend(after.then(|| Instruction::wait(zero)));
    }

    /// Appends instructions, such as those of a [`capture`](Self::capture).
    pub fn emit_all(&mut self, instructions: impl IntoIterator<Item = Instruction>) {
        instructions.into_iter().for_each(|instruction| self.emit(instruction));
    }

    /// Appends a line of comment, which stays before the next instruction or near it.
    pub fn comment(&mut self, text: impl Into<Text>) {
        self.emit(Instruction::comment(text));
    }

    /// Keeps everything emitted so far before everything emitted later. It prints nothing.
    pub fn fence(&mut self) {
        self.emit(Marker::Fence.instruction());
    }

    /// Starts or ends code whose source order is good already. The priority and cooperative policies
    /// leave it as it is, which takes much less time. Starts and ends nest, and each is a fence.
    pub fn keep_order(&mut self, keep: bool) {
        self.emit(if keep { Marker::BeginKept } else { Marker::EndKept }.instruction());
    }

    /// Runs `build`, and returns what it emits instead of appending it.
    pub fn capture(&mut self, build: impl FnOnce(&mut Self)) -> Vec<Instruction> {
        let mut code = self.take_emitted();
        build(self);
        self.swap_emitted(&mut code);
        code
    }

    /// Removes and returns everything emitted so far, to be emitted again later.
    pub fn take_emitted(&mut self) -> Vec<Instruction> {
        let mut code = Vec::new();
        self.swap_emitted(&mut code);
        code
    }

    /// Adds an observer of your own. It runs after those that add waits and nops, and before those
    /// that predict time. Each attempt at scheduling starts from a clone of it.
    pub fn add_observer(&mut self, observer: impl Observer + Clone + 'static) {
        self.observers.push(Box::new(move || Box::new(observer.clone())));
        self.preview = None;
    }

    /// A seeded random number below `bound`, or zero if that is zero.
    pub fn random(&mut self, bound: u64) -> u64 {
        self.random.u64(..bound.max(1))
    }

    /// Restarts the random numbers, and seeds the random scheduler.
    pub fn set_random_seed(&mut self, seed: u64) {
        self.options.seed = seed;
        self.random.seed(seed);
    }

    /// Makes `finish` return `error`, unless something failed earlier.
    pub fn fail(&mut self, error: Error) {
        self.fail_with(|| error);
    }

    fn fail_with(&mut self, error: impl FnOnce() -> Error) {
        self.fault.get_or_insert_with(error);
    }

    /// Emits `dst = a + b` in each lane, without a carry.
    fn vector_add(&mut self, dst: VirtualRegister, a: impl Into<Operand>, b: VirtualRegister) {
        self.op("v_add_u32", &isa::operands![dst, a.into(), b]);
    }
}
