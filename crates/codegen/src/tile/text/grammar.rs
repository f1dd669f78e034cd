//! How each part of a kernel is written.

use std::mem::discriminant;

use gpu_arch::DataType;

use super::Syntax;
use crate::{
    expr::{ExprId, Type, ValueId},
    graph::{Access, Reduction, Reindexing, Shape},
    layout::{Image, Vectors},
    tile::{
        Action, BlockId, Copy, Destination, Kind, Loop, Op, OpId, Operand, Order, Packing,
        Pipeline, Read, Skipped, Space, Step, Stream, Tiling, Usage, Value,
    },
};

fn is_same_variant<T>(a: &T, b: &T) -> bool {
    discriminant(a) == discriminant(b)
}

pub(super) fn op(s: &mut impl Syntax, Op { kind, operands, results }: &mut Op) {
    let mut defined = results.to_vec();
    if s.is("let ", !defined.is_empty()) {
        s.list(&mut defined, " = ", |s, id| s.definition(id, value));
    }
    *results = defined.into();
    s.choice(kind, &kinds(), is_same_variant);
    attributes(s, kind);
    if s.is(" (", !operands.is_empty()) {
        s.list(operands, ")", operand);
    }
    match kind {
        Kind::Branch { body, .. } => block(s, body, None),
        Kind::Loop(Loop { body, pipeline, .. }) => block(s, body, Some(pipeline)),
        _ => {}
    }
}

/// Each operation's name, with blank attributes.
fn kinds() -> [(&'static str, Kind); 21] {
    let expr = ExprId::default();
    let access = Access {
        address: expr,
        buffer: expr,
        ty: DataType::F32,
        extent: [expr; 2],
        contiguous: 0,
        stride: expr,
        origin: [expr; 2],
        gathered: [false; 2],
        shape: [1, 1],
        unpadded: [false; 2],
    };
    let copy = Copy::new(access, Vectors::default(), Vectors::default());
    [
        ("load", Kind::Load { access, blocking: None }),
        ("store", Kind::Store { access, atomic: None }),
        ("copy", Kind::Copy(Box::new(copy))),
        ("write", Kind::Write { vector: 1 }),
        ("read", Kind::Read(Read::default())),
        ("deallocate", Kind::Deallocate),
        ("map", Kind::Map { part: 1, packed: false }),
        ("convert", Kind::Convert),
        ("transpose", Kind::Transpose),
        ("reindex", Kind::Reindex(Reindexing::default())),
        ("product", Kind::Product(None)),
        ("scan", Kind::Scan { reduction: Reduction::Sum, axis: 0 }),
        ("reduce", Kind::Reduce { reduction: Reduction::Sum, axis: 0 }),
        ("loop", Kind::Loop(Loop::default())),
        ("when", Kind::Branch { condition: expr, body: BlockId::ENTRY }),
        ("yield", Kind::Yield),
        ("fence", Kind::Fence),
        ("release", Kind::Release),
        ("acquire", Kind::Acquire),
        ("atomic_add", Kind::AtomicAdd { address: expr, buffer: expr, amount: expr }),
        ("assert", Kind::Assert { condition: expr, message: String::new() }),
    ]
}

fn attributes(s: &mut impl Syntax, kind: &mut Kind) {
    match kind {
        Kind::Load { access: tile, blocking } => {
            access(s, tile);
            s.optional(" blocked ", blocking, |s, layout| s.layout(layout));
        }
        Kind::Store { access: tile, atomic } => {
            access(s, tile);
            s.optional(" atomic", atomic, reduction);
        }
        Kind::Copy(copy) => {
            access(s, &mut copy.access);
            vectors(s, " loads ", &mut copy.loads);
            vectors(s, " writes ", &mut copy.writes);
            if s.is(" direct", copy.is_direct) {
                copy.is_direct = true;
                s.flag(" tensor", &mut copy.is_tensor);
                s.field(" batch ", &mut copy.batch);
                s.flag(" doubled", &mut copy.is_doubled);
            }
        }
        Kind::Write { vector } => s.field(" by ", vector),
        Kind::Read(Read { fetches, transposes, fragment }) => {
            vectors(s, " ", fetches);
            s.flag(" transposing", transposes);
            s.optional(" fragment ", fragment, |s, length| s.atom(length));
        }
        Kind::Map { part, packed } => {
            s.flag(" packed", packed);
            s.field(" by ", part);
        }
        Kind::Reindex(Reindexing { axis: along, repeat, start, period }) => {
            axis(s, " along", along);
            [(" repeat ", repeat), (" start ", start), (" period ", period)]
                .into_iter()
                .for_each(|(label, number)| s.field(label, number));
        }
        Kind::Product(chosen) => tiling(s, chosen),
        Kind::Reduce { reduction: how, axis: along }
        | Kind::Scan { reduction: how, axis: along } => {
            reduction(s, how);
            axis(s, " along", along);
        }
        Kind::Loop(Loop { start, end, is_unpipelined, .. }) => {
            exprs(s, [(" from ", start), (" to ", end)]);
            s.flag(" unpipelined", is_unpipelined);
        }
        Kind::Branch { condition, .. } => exprs(s, [(" ", condition)]),
        Kind::AtomicAdd { address, buffer, amount } => {
            exprs(s, [(" ", amount), (" to ", address), (" of ", buffer)])
        }
        Kind::Assert { condition, message } => {
            exprs(s, [(" ", condition)]);
            s.text(", ");
            s.string(message);
        }
        _ => {}
    }
}

fn exprs<const N: usize>(s: &mut impl Syntax, labelled: [(&str, &mut ExprId); N]) {
    for (label, expr) in labelled {
        s.text(label);
        s.expr(expr);
    }
}

fn axis(s: &mut impl Syntax, label: &str, axis: &mut usize) {
    s.text(label);
    s.choice(axis, &[(" rows", 0), (" columns", 1)], usize::eq);
}

fn reduction(s: &mut impl Syntax, reduction: &mut Reduction) {
    use Reduction::*;
    let names =
        [(" sum", Sum), (" max", Max), (" min", Min), (" maximum", Maximum), (" minimum", Minimum)];
    s.choice(reduction, &names, Reduction::eq);
}

/// Two numbers, as in `16x32`.
fn pair(s: &mut impl Syntax, pair: &mut [u32; 2]) {
    let mut text = format!("{}x{}", pair[0], pair[1]);
    s.atom(&mut text);
    let (first, second) = text.split_once('x').unwrap_or_default();
    *pair = [first, second].map(|number| number.parse().unwrap_or(0));
}

fn shape(s: &mut impl Syntax, shape: &mut Shape) {
    s.text("[");
    pair(s, shape);
    s.text("]");
}

fn vectors(s: &mut impl Syntax, label: &str, vectors: &mut Vectors) {
    s.text(label);
    s.layout(&mut vectors.layout);
    s.field(" by ", &mut vectors.length);
}

fn access(s: &mut impl Syntax, access: &mut Access) {
    let Access {
        address,
        buffer,
        ty,
        extent: [rows, columns],
        contiguous,
        stride,
        origin: [row, column],
        ..
    } = access;
    s.field(" ", ty);
    shape(s, &mut access.shape);
    exprs(s, [(" at (", row), (", ", column), (") of ", buffer)]);
    if s.is(" from ", address != buffer) {
        s.expr(address);
    } else {
        *address = *buffer;
    }
    s.choice(contiguous, &[(" column_major", 0), (" row_major", 1)], usize::eq);
    exprs(s, [("(", rows), (", ", columns), (", ", stride)]);
    s.text(")");
    for (axis, name) in ["rows", "columns"].into_iter().enumerate() {
        s.flag(&format!(" unpadded_{name}"), &mut access.unpadded[axis]);
        s.flag(&format!(" gathered_{name}"), &mut access.gathered[axis]);
    }
}

fn tiling(s: &mut impl Syntax, tiling: &mut Option<Tiling>) {
    if !s.is(" by ", tiling.is_some()) {
        return;
    }
    let instructions: Vec<_> =
        s.kernel().processor().matrix_instructions().map(|each| (each.mnemonic, each)).collect();
    let blank = Tiling {
        instruction: instructions[0].1,
        first: 0,
        wave_grid: [1; 2],
        repeats: [1; 2],
        steps: 1,
        depth: 1,
        order: Order::Steps,
        packings: [Packing::NONE; 2],
    };
    let tiling = tiling.get_or_insert(blank);
    s.choice(&mut tiling.instruction, &instructions, |a, b| a.mnemonic == b.mnemonic);
    s.choice(&mut tiling.first, &[(" left_first", 0), (" right_first", 1)], usize::eq);
    for (label, numbers) in [(" waves ", &mut tiling.wave_grid), (" repeats ", &mut tiling.repeats)]
    {
        s.text(label);
        pair(s, numbers);
    }
    s.field(" steps ", &mut tiling.steps);
    s.field(" depth ", &mut tiling.depth);
    if s.is(" packings", tiling.packings != [Packing::NONE; 2]) {
        for Packing { repeats, steps } in &mut tiling.packings {
            s.field(" ", repeats);
            s.field("/", steps);
        }
    }
    tiling.order = if s.is(" by_tuples", tiling.order == Order::Tuples) {
        Order::Tuples
    } else {
        Order::Steps
    };
}

fn value<S: Syntax>(s: &mut S, Value { ty, shape: size, space, reuses, .. }: &mut Value) {
    let mut data = if let Type::Data(data) = *ty { data } else { DataType::I32 };
    s.field(": ", &mut data);
    *ty = Type::Data(data);
    shape(s, size);
    if s.is(" in ", !matches!(space, Space::Open)) {
        let spaces = [
            ("lds", Space::Lds(Image::plain([1, 1], 0, data.bits()))),
            ("memory", Space::Global),
            ("", Space::Registers(Default::default())),
        ];
        s.choice(space, &spaces, is_same_variant);
    }
    match space {
        Space::Registers(layout) => s.layout(layout),
        Space::Lds(lds) => image(s, lds),
        Space::Open | Space::Global => {}
    }
    s.optional(" reuses %", reuses, |s, old| s.atom(&mut old.0));
}

fn image(s: &mut impl Syntax, image: &mut Image) {
    let Image { axis: along, bits, pitch, lines, planes, arrangement, flips } = image;
    axis(s, " along", along);
    if s.is(" pitch ", pitch != bits) {
        s.atom(pitch);
    }
    s.field(" lines ", lines);
    if s.is(" planes ", *planes > 1) {
        s.atom(planes);
    }
    s.field(" bytes ", &mut arrangement.row_bytes);
    if s.is(" pad ", arrangement.pad > 0) {
        s.atom(&mut arrangement.pad);
        s.field(" every ", &mut arrangement.pad_every);
    }
    if s.is(" swizzle ", arrangement.mask > 0) {
        s.atom(&mut arrangement.unit);
        s.field(" shift ", &mut arrangement.shift);
        s.field(" mask ", &mut arrangement.mask);
    }
    if s.is(" flips", !flips.is_none()) {
        flips.0.iter_mut().for_each(|flipped| s.field(" ", flipped));
    }
}

/// A value as it is, or else a shape, an expression and any layout.
fn operand(s: &mut impl Syntax, operand: &mut Operand) {
    let kernel = s.kernel();
    let plain = (operand.shape != [0; 2]).then(|| kernel.plain(operand)).flatten();
    let mut plain = plain.filter(|&value| kernel.operand(value) == *operand);
    s.optional("%", &mut plain, |s, value| s.atom(&mut value.0));
    if let Some(value) = plain.filter(|value| value.index() < s.kernel().value_count()) {
        *operand = s.kernel().operand(value);
        return;
    }
    shape(s, &mut operand.shape);
    exprs(s, [(" ", &mut operand.expr)]);
    s.optional(" in ", &mut operand.layout, |s, layout| s.layout(layout));
}

/// The body of a branch, or of a loop with a place for its pipeline.
fn block(s: &mut impl Syntax, id: &mut BlockId, pipeline: Option<&mut Option<Pipeline>>) {
    let mut arguments =
        if *id == BlockId::ENTRY { Vec::new() } else { s.kernel()[*id].arguments.clone() };
    if s.is(" with ", !arguments.is_empty()) {
        s.list(&mut arguments, " {", |s, id| s.definition(id, value));
    } else {
        s.text(" {");
    }
    s.block(id, arguments, |s, id, schedule| {
        block_schedule(s, id, schedule);
        if let Some(pipeline) =
            pipeline.filter(|pipeline| starts_line(s, "pipeline", pipeline.is_some()))
        {
            describe_pipeline(s, id, pipeline.get_or_insert_default());
        }
    });
}

/// A word that starts a line, if the flag is set.
fn starts_line(s: &mut impl Syntax, word: &str, is_set: bool) -> bool {
    if is_set {
        s.line(0);
    }
    s.is(word, is_set)
}

pub(super) fn block_schedule(s: &mut impl Syntax, block: BlockId, schedule: &mut Vec<Step>) {
    if starts_line(s, "schedule", !schedule.is_empty()) {
        steps(s, block, schedule);
    }
}

fn describe_pipeline(s: &mut impl Syntax, body: BlockId, pipeline: &mut Pipeline) {
    s.field(" buffers ", &mut pipeline.buffers);
    s.field(" register_sets ", &mut pipeline.register_sets);
    pipeline.rotation = pipeline.rotation.max(1);
    if s.is(" rotation ", pipeline.rotation > 1) {
        s.atom(&mut pipeline.rotation);
    }
    s.field(" unroll ", &mut pipeline.unroll);
    s.flag(" alternating", &mut pipeline.alternates);
    s.text(" streams [");
    s.list(&mut pipeline.streams, "]", |s, each| stream(s, body, each));
    if starts_line(s, "steady_state", !pipeline.schedule.is_empty()) {
        let Usage { matrix, vector, lds, memory } = &mut pipeline.usage;
        [(" cycles matrix ", matrix), (" vector ", vector), (" lds ", lds), (" memory ", memory)]
            .into_iter()
            .for_each(|(label, cycles)| s.field(label, cycles));
        steps(s, body, &mut pipeline.schedule);
    }
}

fn stream(
    s: &mut impl Syntax,
    body: BlockId,
    Stream { load, destination, motion, is_paged, recurrences }: &mut Stream,
) {
    s.line(1);
    s.op_of(body, load);
    let destinations = [
        (" into ", Destination::Lds(OpId::default())),
        (" locates ", Destination::Address(0)),
        (" received", Destination::Body),
    ];
    s.choice(destination, &destinations, is_same_variant);
    match destination {
        Destination::Lds(fill) => s.op_of(body, fill),
        Destination::Address(stream) => s.atom(stream),
        Destination::Body => {}
    }
    s.optional(" moves ", motion, |s, motion| {
        s.atom(&mut motion.distance);
        axis(s, "", &mut motion.axis);
        s.optional(" skipping ", &mut motion.skipped, |s, skipped| {
            let ends = [("first", Skipped::First), ("last", Skipped::Last)];
            s.choice(skipped, &ends, is_same_variant);
        });
    });
    s.flag(" paged", is_paged);
    if s.is(" carries (", !recurrences.is_empty()) {
        s.list(recurrences, ")", |s, recurrence| {
            let ValueId(carried) = &mut recurrence.carried;
            s.field("%", carried);
            exprs(s, [(" = ", &mut recurrence.next)]);
        });
    }
}

/// A line ends with each matrix instruction that has something before it. `+2` is two tiles ahead.
fn steps(s: &mut impl Syntax, block: BlockId, steps: &mut Vec<Step>) {
    let (mut was_matrix, mut run) = (true, 0);
    s.text(" [");
    s.list(steps, "]", |s, step| {
        let is_matrix =
            matches!(step.action, Action::Part { op, .. } if s.kernel()[op].is_product());
        run += 1;
        if was_matrix && !is_matrix || run > 8 {
            s.line(1);
            run = 1;
        }
        was_matrix = is_matrix;
        action(s, block, &mut step.action);
        if s.is(" +", step.ahead > 0) {
            s.atom(&mut step.ahead);
        }
    });
}

fn action(s: &mut impl Syntax, block: BlockId, action: &mut Action) {
    let (op, stream, vector) = (OpId::default(), 0, 0);
    let actions = [
        ("whole ", Action::Whole { op }),
        ("start ", Action::Start { op }),
        ("kept ", Action::ReadKept { op, part: 0, registers: [0; 2] }),
        ("locate ", Action::Locate { stream }),
        ("fetch ", Action::Fetch { stream }),
        ("aim ", Action::Aim { stream, vector }),
        ("load ", Action::Load { stream, vector }),
        ("advance ", Action::Advance { stream }),
        ("receive ", Action::Receive { stream }),
        ("write ", Action::Write { op, vector }),
        ("ready", Action::Ready { frees_previous: false }),
        ("free", Action::Free),
        ("release ", Action::Release { stream, vector }),
        ("await ", Action::Await { stream, vector }),
        ("barrier", Action::Barrier),
        ("priority ", Action::Priority { level: 0 }),
        ("", Action::Part { op, part: 0 }),
    ];
    s.choice(action, &actions, is_same_variant);
    match action {
        Action::Whole { op } | Action::Start { op } => s.op_of(block, op),
        Action::Part { op, part } | Action::Write { op, vector: part } => {
            s.op_of(block, op);
            s.field("/", part);
        }
        Action::ReadKept { op, part, registers: [even, odd] } => {
            s.op_of(block, op);
            [("/", part), (" in ", even), ("/", odd)]
                .into_iter()
                .for_each(|(label, number)| s.field(label, number));
        }
        Action::Aim { stream, vector }
        | Action::Load { stream, vector }
        | Action::Release { stream, vector }
        | Action::Await { stream, vector } => {
            s.atom(stream);
            s.field("/", vector);
        }
        Action::Locate { stream }
        | Action::Fetch { stream }
        | Action::Advance { stream }
        | Action::Receive { stream } => s.atom(stream),
        Action::Ready { frees_previous } => s.flag(" and free", frees_previous),
        Action::Priority { level } => s.atom(level),
        Action::Free | Action::Barrier => {}
    }
}
