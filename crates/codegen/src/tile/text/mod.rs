//! The tile IR as text.
//!
//! ```text
//! kernel double(length: size, x: pointer) on gfx942, 4 waves {
//!   #0 = registers [4c1] lanes [64c4] waves [4c256]
//!   let %0: f32[1x1024] in #0 = load f32[1x1024] at (0, workgroup.x * 1024) of x row_major(1, length, length)
//!   store f32[1x1024] at (0, workgroup.x * 1024) of x row_major(1, length, length) ([1x1024] %0 * 2.0 in #0)
//! }
//! ```
//!
//! `%0` is a value, `#0` a layout, and `$0` an expression that is used twice. The [`grammar`] is
//! written once, over a [`Syntax`] that either prints each field or parses it, so the two agree.

mod grammar;
mod parse;
mod print;

use std::{fmt::Display, str::FromStr};

use super::{BlockId, Kernel, OpId, Step, Value};
use crate::{
    expr::{ExprId, ValueId},
    layout::Layout,
};

/// One direction of the grammar. Each method writes what it is given, or overwrites that with what
/// it reads. After a mistake, a parser reads nothing more and sets no flag.
trait Syntax: Sized {
    /// The kernel, as far as it has been read.
    fn kernel(&self) -> &Kernel;

    /// Text that is always there. Its spaces are only for show.
    fn text(&mut self, text: &str);

    /// Text that is there if the flag is set.
    fn flag(&mut self, text: &str, is_set: &mut bool);

    /// A word or number.
    fn atom<T: Display + FromStr>(&mut self, atom: &mut T);

    fn string(&mut self, string: &mut String);

    fn expr(&mut self, expr: &mut ExprId);

    fn layout(&mut self, layout: &mut Layout);

    /// Where a value is made. `describe` is the grammar of the rest of it.
    fn definition(&mut self, id: &mut ValueId, describe: fn(&mut Self, &mut Value));

    /// An operation of `block`, by its result or else by its position.
    fn op_of(&mut self, block: BlockId, op: &mut OpId);

    /// The operations of a block that takes `arguments`, and the rest of it as `describe` has that.
    fn block(
        &mut self,
        id: &mut BlockId,
        arguments: Vec<ValueId>,
        describe: impl FnOnce(&mut Self, BlockId, &mut Vec<Step>),
    );

    /// Starts a line, which is indented by `extra` more levels than its block.
    fn line(&mut self, extra: usize);

    /// A flag that is returned.
    fn is(&mut self, text: &str, mut is_set: bool) -> bool {
        self.flag(text, &mut is_set);
        is_set
    }

    /// A word or number after `label`.
    fn field<T: Display + FromStr>(&mut self, label: &str, atom: &mut T) {
        self.text(label);
        self.atom(atom);
    }

    /// One of `options`, which `is_like` the value that is printed.
    fn choice<T: Clone>(
        &mut self,
        chosen: &mut T,
        options: &[(&str, T)],
        is_like: fn(&T, &T) -> bool,
    );

    fn optional<T: Default>(
        &mut self,
        label: &str,
        option: &mut Option<T>,
        describe: impl FnOnce(&mut Self, &mut T),
    ) {
        if self.is(label, option.is_some()) {
            describe(self, option.get_or_insert_default());
        }
    }

    /// Items with commas between them, up to `close`.
    fn list<T: Default>(
        &mut self,
        items: &mut Vec<T>,
        close: &str,
        mut describe: impl FnMut(&mut Self, &mut T),
    ) {
        if self.is(close, items.is_empty()) {
            return;
        }
        for index in 0.. {
            items.resize_with(items.len().max(index + 1), T::default);
            describe(self, &mut items[index]);
            if !self.is(", ", index + 1 < items.len()) {
                break;
            }
        }
        self.text(close);
    }
}
