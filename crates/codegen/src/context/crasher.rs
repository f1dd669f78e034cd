//! Stopping a kernel on purpose.

use gpu_arch::RegisterFile;
use isa::{Dependency, Text, operands};

use super::{Condition, Context, GlobalAccess};
use crate::Asserts;

/// The trap that the runtime reports as an abort.
const ABORT_TRAP: u32 = 2;

impl Context {
    /// Aborts the launch: by a store to address zero if the options say so, or else by a trap.
    pub fn crash(&mut self) {
        if self.options.asserts != Asserts::NullStore {
            return self.op("s_trap", &operands![ABORT_TRAP]);
        }
        let null = self.register(RegisterFile::Vector, 2);
        self.fill(null, 0);
        self.global_store(null.part(0, 1), 4, GlobalAccess::new(null));
        self.finish_accesses();
    }

    /// Crashes unless `condition` holds. With asserts off, which is the default, it emits nothing.
    pub fn assert(&mut self, condition: Condition, message: impl Into<Text>) {
        if self.options.asserts == Asserts::Off {
            return;
        }
        let holds = self.label("assert");
        self.protected(Dependency::Branch, |ctx| {
            ctx.branch_if(condition, holds);
            ctx.comment(message);
            ctx.crash();
            ctx.place(holds);
        });
    }
}
