//! The values of terms in every thread of a workgroup.

use std::rc::Rc;

use isa::{DescriptorField, Program};
use rustc_hash::FxHashMap;

use super::terms::{Form, Given, Op, Term, Terms};

const MAX_THREADS: u32 = 1024;

/// A bit for each wave of a workgroup.
pub(crate) type Waves = u32;

/// What is known of a term.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    Uniform(u32),
    /// The value in each thread. They are not all the same.
    Threads(Rc<[u32]>),
    /// Every thread's value lies between these two, which differ and are included.
    Between(u32, u32),
}

impl Value {
    pub(crate) const UNKNOWN: Self = Self::Between(0, u32::MAX);

    fn of_threads(values: impl Iterator<Item = u32>) -> Self {
        let values: Rc<[u32]> = values.collect();
        match *values {
            [first, ref rest @ ..] if rest.iter().all(|&value| value == first) => {
                Self::Uniform(first)
            }
            _ => Self::Threads(values),
        }
    }

    fn between(least: u32, most: u32) -> Self {
        if least == most { Self::Uniform(least) } else { Self::Between(least, most) }
    }

    pub(crate) fn is_exact(&self) -> bool {
        !matches!(self, Self::Between(..))
    }

    /// An exact value in one thread.
    #[inline]
    pub(crate) fn at(&self, thread: usize) -> u32 {
        match self {
            Self::Uniform(value) | Self::Between(value, _) => *value,
            Self::Threads(values) => values[thread],
        }
    }

    /// The least and the most that it can be.
    pub(crate) fn bounds(&self) -> [u32; 2] {
        match *self {
            Self::Uniform(value) => [value; 2],
            Self::Between(least, most) => [least, most],
            Self::Threads(ref values) => values
                .iter()
                .fold([u32::MAX, 0], |[least, most], &value| [least.min(value), most.max(value)]),
        }
    }
}

/// The workgroup for which addresses are worked out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workgroup {
    pub(crate) threads: usize,
    pub(crate) lanes: usize,
    /// Its size along x and y, if the kernel fixes its size.
    shape: Option<[usize; 2]>,
    /// The axes along which a thread is told its id. A fragment is told nothing.
    pub(super) axes: usize,
}

impl Workgroup {
    /// A kernel that does not fix its size is given the largest that it allows. A fragment is given
    /// two waves, which is enough for them to race.
    pub(crate) fn of(program: &Program) -> Self {
        let lanes = program.wave_size() as usize;
        let Some(kernel) = &program.kernel else {
            return Self { threads: 2 * lanes, lanes, shape: None, axes: 0 };
        };
        let size = kernel.workgroup_size.map(|size| size.map(|edge| edge.clamp(1, MAX_THREADS)));
        let threads = size.map_or(kernel.max_workgroup_threads, |size| size.iter().product());
        Self {
            threads: threads.clamp(1, MAX_THREADS) as usize,
            lanes,
            shape: size.map(|[x, y, _]| [x as usize, y as usize]),
            axes: kernel.descriptor.get(DescriptorField::SystemVgprWorkitemId).min(2) as usize + 1,
        }
    }

    pub(crate) fn all_waves(&self) -> Waves {
        Waves::MAX >> (32 - self.threads.div_ceil(self.lanes))
    }

    /// The waves that a launch with several is sure to have.
    pub(crate) fn sure_waves(&self) -> Waves {
        if self.shape.is_some() { self.all_waves() } else { self.all_waves() & 0b11 }
    }

    /// The waves that the kernel is written for: all, if it lowers the limit on its size.
    pub(crate) fn likely_waves(&self) -> Waves {
        if self.threads < MAX_THREADS as usize { self.all_waves() } else { self.sure_waves() }
    }

    fn given(&self, given: Given) -> Value {
        let each = |of: &dyn Fn(usize) -> usize| {
            Value::of_threads((0..self.threads).map(|t| of(t) as u32))
        };
        let [x, y] = self.shape.unwrap_or([self.threads, 1]);
        let id = |thread: usize, axis: usize| [thread % x, thread / x % y, thread / (x * y)][axis];
        match given {
            Given::Exec => Value::Uniform(u32::MAX),
            Given::Lane => each(&|thread| thread % self.lanes),
            Given::Wave => each(&|thread| thread / self.lanes),
            Given::Thread(1..) | Given::PackedThread if self.shape.is_none() => Value::UNKNOWN,
            Given::Thread(axis) => each(&|thread| id(thread, axis)),
            Given::PackedThread => {
                each(&|thread| (0..self.axes).map(|axis| id(thread, axis) << (10 * axis)).sum())
            }
        }
    }
}

/// Evaluates terms at one place after another.
pub(super) struct Evaluator<'t> {
    terms: &'t Terms,
    /// Without one, only constants are known.
    workgroup: Option<Workgroup>,
    /// The terms that are the same everywhere.
    fixed: FxHashMap<Term, Value>,
    /// The phis at this place, and the terms that depend on them.
    here: FxHashMap<Term, Value>,
}

impl<'t> Evaluator<'t> {
    pub(super) fn new(terms: &'t Terms, workgroup: Option<Workgroup>) -> Self {
        Self { terms, workgroup, fixed: FxHashMap::default(), here: FxHashMap::default() }
    }

    /// Moves to a place where these phis are known.
    pub(super) fn move_to(&mut self, phis: &[(Term, Value)]) {
        self.here = phis.iter().cloned().collect();
    }

    pub(super) fn value(&mut self, term: Term) -> Value {
        let varies = self.terms.has_phi(term);
        if let Some(known) = if varies { &self.here } else { &self.fixed }.get(&term) {
            return known.clone();
        }
        let value = match (self.terms.form(term), self.workgroup) {
            (Form::Constant(value), _) => return Value::Uniform(value),
            (Form::Binary(op, a, b), _) => self.binary(op, a, b),
            (Form::Select(condition, yes, no), _) => self.select(condition, yes, no),
            (Form::Relation(..), _) => return Value::Between(0, 1),
            (Form::Given(given), Some(workgroup)) => workgroup.given(given),
            (Form::Ballot(bits, half), Some(workgroup)) => {
                ballot(&self.value(bits), half, workgroup)
            }
            (Form::FirstLane(value, active), Some(workgroup)) => {
                first_lane(self.value(value), &self.value(active), workgroup)
            }
            _ => return Value::UNKNOWN,
        };
        if varies { &mut self.here } else { &mut self.fixed }.insert(term, value.clone());
        value
    }

    fn binary(&mut self, op: Op, a: Term, b: Term) -> Value {
        match (self.value(a), self.value(b)) {
            (Value::Uniform(a), Value::Uniform(b)) => Value::Uniform(op.apply(a, b)),
            (a, b) if a.is_exact() && b.is_exact() => {
                self.each_thread(|thread| op.apply(a.at(thread), b.at(thread)))
            }
            (a, b) => bound(op, a.bounds(), b.bounds()).unwrap_or(Value::UNKNOWN),
        }
    }

    fn select(&mut self, condition: Term, yes: Term, no: Term) -> Value {
        let condition = self.value(condition);
        match condition.bounds() {
            [_, 0] => return self.value(no),
            [least, _] if least > 0 => return self.value(yes),
            _ => {}
        }
        let (yes, no) = (self.value(yes), self.value(no));
        if condition.is_exact() && yes.is_exact() && no.is_exact() {
            return self.each_thread(|t| if condition.at(t) != 0 { yes.at(t) } else { no.at(t) });
        }
        let (yes, no) = (yes.bounds(), no.bounds());
        Value::between(yes[0].min(no[0]), yes[1].max(no[1]))
    }

    fn each_thread(&self, value: impl Fn(usize) -> u32) -> Value {
        Value::of_threads((0..self.workgroup.map_or(1, |workgroup| workgroup.threads)).map(value))
    }
}

/// Bounds on `a op b`, from bounds on each.
fn bound(op: Op, a: [u32; 2], b: [u32; 2]) -> Option<Value> {
    let [least, most] = match op {
        Op::Add => [a[0].checked_add(b[0])?, a[1].checked_add(b[1])?],
        Op::Sub => [a[0].checked_sub(b[1])?, a[1] - b[0]],
        Op::Mul => [a[0].checked_mul(b[0])?, a[1].checked_mul(b[1])?],
        Op::And => [0, a[1].min(b[1])],
        Op::Or => [a[0].max(b[0]), a[1].saturating_add(b[1])],
        Op::Xor => [0, a[1].saturating_add(b[1])],
        Op::Min => [a[0].min(b[0]), a[1].min(b[1])],
        Op::Shl if b[1] < 32 => [a[0] << b[0], a[1].checked_mul(1 << b[1])?],
        Op::Shr if b[1] < 32 => [a[0] >> b[1], a[1] >> b[0]],
        _ if op.compares() => [0, 1],
        _ => return None,
    };
    Some(Value::between(least, most))
}

/// A value that `of` gives to all threads of each wave, from the range of that wave's threads.
fn per_wave(workgroup: Workgroup, of: impl Fn(std::ops::Range<usize>) -> u32) -> Value {
    let Workgroup { threads, lanes, .. } = workgroup;
    let waves = (0..threads).step_by(lanes).map(|first| first..threads.min(first + lanes));
    Value::of_threads(waves.flat_map(|wave| std::iter::repeat_n(of(wave.clone()), wave.len())))
}

fn ballot(bits: &Value, half: u32, workgroup: Workgroup) -> Value {
    if !bits.is_exact() {
        return Value::UNKNOWN;
    }
    per_wave(workgroup, |wave| {
        let lanes = (0..32).zip(wave.skip(32 * half as usize));
        lanes.map(|(lane, thread)| u32::from(bits.at(thread) != 0) << lane).sum()
    })
}

fn first_lane(value: Value, active: &Value, workgroup: Workgroup) -> Value {
    let Value::Threads(values) = &value else { return value };
    if active.is_exact() {
        return per_wave(workgroup, |wave| {
            values[wave.clone().find(|&thread| active.at(thread) != 0).unwrap_or(wave.start)]
        });
    }
    if values.chunks(workgroup.lanes).all(|wave| wave.iter().all(|&each| each == wave[0])) {
        return value;
    }
    let [least, most] = value.bounds();
    Value::between(least, most)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_hold_every_result() {
        use Op::*;
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..20_000 {
            let mut triple = || {
                let shift = random.u32(..32);
                let mut values = [(); 3].map(|()| random.u32(..) >> shift);
                values.sort_unstable();
                values
            };
            let (a, b) = (triple(), triple());
            for op in [Add, Sub, Mul, And, Or, Xor, Min, Shl, Shr, Less] {
                let bounded = bound(op, [a[0], a[2]], [b[0], b[2]]).unwrap_or(Value::UNKNOWN);
                let [least, most] = bounded.bounds();
                assert!((least..=most).contains(&op.apply(a[1], b[1])), "{op:?} {a:?} {b:?}");
            }
        }
    }
}
