//! Finding values again by a number of the caller's, within nested scopes.

use gpu_arch::RegisterFile;
use isa::{Operand, VirtualRegister};
use rustc_hash::FxHashMap;

use super::Context;
use crate::Error;

/// The caller's number for a value, such as a node of its own graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag(pub u32);

#[derive(Default)]
pub(super) struct Tags {
    bound: FxHashMap<Tag, Binding>,
    /// The tags made in each open scope.
    scopes: Vec<Vec<Tag>>,
}

struct Binding {
    operand: Operand,
    /// The registers were made for this tag, rather than lent to it.
    owned: bool,
}

impl Tags {
    fn bind(&mut self, tag: Tag, binding: Binding) {
        if self.bound.insert(tag, binding).is_none()
            && let Some(scope) = self.scopes.last_mut()
        {
            scope.push(tag);
        }
    }
}

impl Context {
    /// The registers of `tag`, which are made on first use.
    pub fn tagged_register(
        &mut self,
        tag: Tag,
        file: RegisterFile,
        dwords: u32,
    ) -> VirtualRegister {
        if let Some(bound) = self.tagged(tag) {
            match bound.virtual_register() {
                Some(known) if (known.file(), known.count()) == (file, dwords) => return known,
                _ => self.fail(Error::internal(format!(
                    "{tag:?} is {bound:?}, and is asked for as {dwords} {file}s"
                ))),
            }
        }
        let register = self.named_register(format!("tag {}", tag.0), file, dwords);
        self.tags.bind(tag, Binding { operand: register.into(), owned: true });
        register
    }

    /// Binds `tag` to a constant, or lends it registers or a part of them.
    pub fn bind_tag(&mut self, tag: Tag, operand: impl Into<Operand>) {
        self.tags.bind(tag, Binding { operand: operand.into(), owned: false });
    }

    /// What `tag` is bound to.
    pub fn tagged(&self, tag: Tag) -> Option<Operand> {
        self.tags.bound.get(&tag).map(|binding| binding.operand)
    }

    /// Forgets `tag`. From here on, [`peek`](Self::peek) counts its own registers as free.
    pub fn delete_tag(&mut self, tag: Tag) {
        let binding = self.tags.bound.remove(&tag).filter(|binding| binding.owned);
        if let Some(register) = binding.and_then(|binding| binding.operand.virtual_register()) {
            self.emit(crate::schedule::Marker::Release.instruction().with_extra_src(register));
        }
    }

    /// Runs `build`, and then deletes the tags that it made.
    pub fn scope<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        self.tags.scopes.push(Vec::new());
        let result = build(self);
        for tag in self.tags.scopes.pop().unwrap_or_default() {
            self.delete_tag(tag);
        }
        result
    }
}
