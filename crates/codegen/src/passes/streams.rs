//! Finds the loops whose operands can be fetched ahead, and gives those buffers.

use petgraph::graph::NodeIndex;

use super::{Plan, Timetable};
use crate::{
    Error, Resource, Result,
    expr::{Expr, ExprId, Op, ValueId},
    graph::{Access, Node},
};

/// Cycles of matrix work that make the branch back cost about one percent.
const BRANCH_INTERVAL: u32 = 4096;
/// Cycles of matrix work below which one iteration cannot hide a global load.
const SHORT_ITERATION: u32 = 1024;
/// The most copies of a body that are made just to branch less often.
const MAX_UNROLL: u32 = 4;

/// A staged load whose tile moves along one axis by a constant with each iteration.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stream {
    pub(crate) value: ValueId,
    pub(crate) axis: usize,
    pub(crate) step: u32,
}

/// A software-pipelined loop.
#[derive(Debug)]
pub(crate) struct Pipeline {
    pub(crate) streams: Vec<Stream>,
    /// Tiles of each stream in LDS at once.
    pub(crate) buffers: u32,
    /// Tiles of each stream in registers at once, unless it goes straight to LDS.
    pub(crate) register_sets: u32,
    /// Copies of the body: a multiple of both, so that constants name buffers and registers.
    pub(crate) unroll: u32,
    pub(crate) timetable: Timetable,
}

impl Pipeline {
    pub(crate) fn stages(&self) -> u32 {
        self.buffers + self.register_sets - 1
    }
}

impl Plan<'_> {
    /// Stages every load of `region` that products read, and pipelines it if it is a loop's body.
    pub(super) fn stage_region(&mut self, region: usize) -> Result<()> {
        let loads = self.uses.region(region).filter_map(|(_, node)| match node {
            Node::Load { access, result, .. } => Some((*result, access)),
            _ => None,
        });
        let loads: Vec<_> = loads.collect();
        let staged = loads.iter().filter(|(value, _)| self.readers(*value).is_some());
        let streams = self.pipelined_loop(region).and_then(|node| {
            let streams = staged.map(|&(value, access)| self.stream(value, access, node, region));
            Some((node, streams.collect::<Option<Vec<_>>>().filter(|streams| !streams.is_empty())?))
        });

        let processor = self.target.processor();
        let route = processor.direct_to_lds();
        let is_wide = route.is_some_and(|route| route.widths.contains(&16));
        let wants_direct = self.mapping.direct_to_lds.unwrap_or(is_wide);
        let mut values = Vec::new();
        for (value, access) in loads {
            let stream = streams
                .iter()
                .flat_map(|(_, streams)| streams)
                .find(|stream| stream.value == value);
            // Without a bounds check, lanes beyond the tensor fetch something else instead of zeros.
            let may_be_direct = |stream: &Stream| {
                route.is_some_and(|route| !route.per_lane_address)
                    || access.unpadded[1 - stream.axis]
            };
            if let Some(staging) =
                self.stage(value, stream.filter(|stream| wants_direct && may_be_direct(stream)))?
            {
                self.stagings.insert(value, staging);
                values.push(value);
            }
        }

        let any_direct = values.iter().any(|value| self.stagings[value].is_direct);
        if streams.is_some() && self.mapping.direct_to_lds == Some(true) && !any_direct {
            return Err(Error::unsupported(match route {
                None => format!("{processor} cannot load straight into LDS"),
                Some(_) => format!(
                    "{processor} cannot load these tiles straight into LDS, as they must be transposed on the \
                     way or their lines are no power of two"
                ),
            }));
        }
        let stagings = || values.iter().map(|value| &self.stagings[value]);
        let bytes = |tiles| {
            stagings()
                .map(|staging| u64::from(staging.image.bytes() * staging.buffers(tiles)))
                .sum::<u64>()
        };
        let room = u64::from(self.target.limits().lds_bytes);
        let cycles = self.matrix_cycles(region);
        let stages = match self.mapping.stages {
            _ if streams.is_none() => 1,
            Some(stages) => stages,
            // A third buffer hides more of memory's latency, if it leaves room for a second workgroup.
            None if any_direct && cycles < SHORT_ITERATION && 2 * bytes(3) <= room => 3,
            None => 1 + u32::from(bytes(2) <= room),
        };
        let buffers = if any_direct { stages } else { stages.min(1 + u32::from(bytes(2) <= room)) };
        if bytes(buffers) > room {
            let stages = if buffers > 1 { format!(" in {buffers} stages") } else { String::new() };
            let message = format!(
                "the operand tiles need {} bytes of LDS{stages}, and {processor} has {room}",
                bytes(buffers)
            );
            return Err(Error::limit(Resource::Lds, message));
        }
        // Padding must not cost the second workgroup its room.
        let spare = if 2 * bytes(buffers) <= room { room / 2 } else { room } - bytes(buffers);
        let slack = spare as u32 / buffers / values.len().max(1) as u32;
        let register_sets = stages - buffers + 1;
        let periods = stagings().map(|staging| staging.batch * staging.buffers(buffers));
        let unroll = self.unroll(cycles, periods.chain([register_sets]));
        for value in &values {
            self.stagings[value].arrange(processor, slack)?;
        }
        if let Some((node, streams)) = streams {
            let timetable = Timetable::default();
            self.pipelines
                .insert(node, Pipeline { streams, buffers, register_sets, unroll, timetable });
        }
        Ok(())
    }

    /// The matrix unit's work for one wave in `region`.
    fn matrix_cycles(&self, region: usize) -> u32 {
        let products = self.uses.region(region).filter_map(|(node, _)| self.products.get(&node));
        products.map(|product| product.len() * product.cycles()).sum()
    }

    /// Copies of a body of `cycles`: a multiple of all `periods`.
    fn unroll(&self, cycles: u32, periods: impl Iterator<Item = u32> + Clone) -> u32 {
        // A second wave on the SIMD keeps the matrix unit busy during a branch.
        let is_alone = self.mapping.waves <= self.target.limits().simds;
        let wanted =
            if is_alone { (BRANCH_INTERVAL / cycles.max(1)).clamp(1, MAX_UNROLL) } else { 1 };
        let least =
            (1..).find(|count| periods.clone().all(|period| count % period == 0)).unwrap_or(1);
        (wanted / least).max(1) * least
    }

    /// The loop whose body is `region`, unless fetching ahead could pass a fence.
    fn pipelined_loop(&self, region: usize) -> Option<NodeIndex> {
        let (node, _) = self.graph.regions[region].parent?;
        let is_fence = |(_, node)| matches!(node, &Node::Release | &Node::Acquire);
        let is_wanted = matches!(self.graph.nodes[node], Node::Loop { pipelined: true, .. });
        (is_wanted && !self.uses.within(region).any(is_fence)).then_some(node)
    }

    /// The load `value` as a stream of the loop `owner`, whose body is `region`.
    fn stream(
        &self,
        value: ValueId,
        access: &Access,
        owner: NodeIndex,
        region: usize,
    ) -> Option<Stream> {
        let writes_it =
            |(_, node): (_, &Node)| !node.is_pure() && node.buffer() == Some(access.buffer);
        if self.uses.within(region).any(writes_it) {
            return None;
        }
        let slope = |expr| self.slope(expr, owner);
        let fixed = [access.address, access.stride, access.extent[0], access.extent[1]];
        if fixed.into_iter().any(|expr| slope(expr) != Some(0)) {
            return None;
        }
        match [slope(access.origin[0])?, slope(access.origin[1])?] {
            [step @ 1..0x100_0000, 0] => Some(Stream { value, axis: 0, step: step as u32 }),
            [0, step @ 1..0x100_0000] => Some(Stream { value, axis: 1, step: step as u32 }),
            _ => None,
        }
    }

    /// How much `root` grows with each iteration of the loop `owner`, if it reads nothing from the
    /// body but the index.
    pub(super) fn slope(&self, root: ExprId, owner: NodeIndex) -> Option<i64> {
        let Node::Loop { index, ref body, .. } = self.graph.nodes[owner] else { return None };
        let is_inside = |value| self.uses.is_within(self.graph.value(value).region, body.region);
        let exprs = &self.graph.exprs;
        let cone = exprs.cone(root);
        let mut slopes: Vec<i64> = Vec::new();
        for &id in &cone {
            let of = |operand| slopes[cone.partition_point(|&known| known < operand)];
            slopes.push(match exprs.get(id) {
                Expr::Value(value) if value == index => 1,
                Expr::Value(value) if is_inside(value) => return None,
                Expr::Apply(Op::Add, [a, b, _]) => of(a).checked_add(of(b))?,
                Expr::Apply(Op::Sub, [a, b, _]) => of(a).checked_sub(of(b))?,
                Expr::Apply(Op::Mul, [a, b, _]) if of(a) != 0 => {
                    of(a).checked_mul(exprs.as_int(b)?)?
                }
                other if other.operands().iter().all(|&operand| of(operand) == 0) => 0,
                _ => return None,
            });
        }
        slopes.pop()
    }
}
