//! Hand-built streams and their locks.

use isa::{Dependency, Instruction};

use super::Context;
use crate::schedule::Marker;

impl Context {
    /// Makes what `build` emits a stream: it keeps its order, and the scheduler interleaves it
    /// with its neighbours. Data dependencies between streams hold as if they ran one by one.
    ///
    /// In a stream, labels and branches need a [`Dependency::Branch`] lock, and reading SCC, VCC or
    /// M0 needs that register's lock or one that cannot be preempted. A stream within a stream is
    /// part of the outer one.
    pub fn stream(&mut self, build: impl FnOnce(&mut Self)) {
        if self.in_stream {
            return build(self);
        }
        self.emit(Marker::BeginStream.instruction());
        self.in_stream = true;
        build(self);
        self.in_stream = false;
        self.emit(Marker::EndStream.instruction());
    }

    /// Holds a lock around what `build` emits, which then keeps its order.
    ///
    /// Nothing else runs under a `Branch` or `Scc` lock. Under `M0` or `Vcc`, others run but cannot
    /// take the same lock or `Branch`. Locks nest in the order `Branch`, `M0`, `Vcc`, `Scc`. A
    /// branch under a `Branch` lock must stay under it.
    pub fn locked(&mut self, dependency: Dependency, build: impl FnOnce(&mut Self)) {
        self.emit(Instruction::lock(dependency));
        self.held_locks.push(dependency);
        build(self);
        self.held_locks.pop();
        self.emit(Instruction::unlock(dependency));
    }

    /// Takes the lock that a service's instructions need in a stream. Elsewhere their operands
    /// protect them.
    pub(super) fn protected(&mut self, dependency: Dependency, build: impl FnOnce(&mut Self)) {
        if self.in_stream && !self.held_locks.contains(&dependency) {
            self.locked(dependency, build);
        } else {
            build(self);
        }
    }
}
