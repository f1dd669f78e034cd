use gpu_arch::Processor::Gfx942;
use isa::{
    ArgType, ArgValues, KernelDescription, LaunchError, LaunchExpr, LaunchOp, LaunchRule,
    Parameter, ScratchPolicy,
};

fn kernel() -> KernelDescription {
    let mut kernel = KernelDescription::new("scale", Gfx942.into());
    kernel.set_workgroup_size([256, 1, 1]);
    for (name, ty) in [
        ("stride", ArgType::U32),
        ("x", ArgType::Pointer),
        ("alpha", ArgType::F64),
        ("magic", ArgType::U32),
    ] {
        kernel.add_argument(name, ty);
    }
    let (rule, n) = (kernel.launch_mut(), || LaunchExpr::arg("n"));
    rule.parameters = vec![
        Parameter::new("x", ArgType::Pointer),
        Parameter::new("n", ArgType::I64).with_range(0..=1 << 40),
        Parameter::new("stride", ArgType::U32).with_default(n().min(1000)),
        Parameter::new("alpha", ArgType::F64).with_float_default(-1.5),
    ];
    // Granlund and Montgomery's multiplier for division by `stride`.
    let power = LaunchExpr::from(1) << (LaunchExpr::arg("stride") - 1).bit_length();
    rule.derive("magic", ArgType::U32, ((power - "stride") << 32) / "stride" + 1);
    rule.require(LaunchExpr::arg("stride").binary(LaunchOp::Gt, 0), "the stride must not be 0");
    rule.grid[0] = n().div_ceil(256);
    rule.add_workspace("flags", n() / 1024 * 4, ScratchPolicy::ZeroedBeforeAndAfter);
    kernel
}

fn values(n: i64) -> ArgValues {
    ArgValues::new().with_pointer("x", 0x1122_3344_5566).with("n", n)
}

#[test]
fn packing_aligns_defaults_and_derives() {
    let packed = kernel().pack(&values(257).with("stride", 7)).unwrap();
    let expected = [
        &7_u64.to_le_bytes()[..],
        &0x1122_3344_5566_u64.to_le_bytes(),
        &(-1.5_f64).to_le_bytes(),
        // The well-known multiplier for unsigned division by 7.
        &0x2492_4925_u32.to_le_bytes(),
    ];
    assert_eq!(
        (packed.kernarg, packed.grid, packed.workgroup),
        (expected.concat(), [2, 1, 1], [256, 1, 1])
    );
    let sizes =
        kernel().launch.unwrap().workspace_sizes(&ArgValues::new().with("n", 4096)).unwrap();
    assert_eq!((&*sizes[0].parameter, sizes[0].bytes), ("flags", 16));
}

#[test]
fn bad_values_name_their_cause() {
    let cases = [
        (ArgValues::new().with("n", 1), "the kernel needs a value for `x`"),
        (values(4096), "the kernel needs a value for `flags`"),
        (
            values(1).with("strid", 1),
            "the kernel has no parameter `strid`; it takes x, n, stride, alpha, flags",
        ),
        (values(1).with("n", 1.0), "`n` has type i64, which cannot hold the float 1.0"),
        (values(-1), "`n` is -1, but must be from 0 to 1099511627776"),
        (
            values(1).with("stride", 1_i64 << 32),
            "`stride` is 4294967296, but must be from 0 to 4294967295",
        ),
        (values(0), "the stride must not be 0"),
        (
            values(1 << 32).with_pointer("flags", 8),
            "`grid x` is 16777216, but must be from 0 to 16777215",
        ),
    ];
    for (values, message) in cases {
        assert_eq!(kernel().pack(&values).unwrap_err().to_string(), message);
    }
}

#[test]
fn division_rounds_as_named_and_overflow_is_an_error() {
    let (value, of) = (|expr: LaunchExpr| expr.evaluate(&|_| None), LaunchExpr::Const);
    let results = [
        of(-7) / 2,
        of(-7).div_ceil(2),
        of(7).div_ceil(2),
        of(-7) % 2,
        of(-7) >> 1,
        of(0).select(of(1) / 0, 5),
    ];
    assert_eq!(results.map(|expr| value(expr).unwrap()), [-4, -3, 4, 1, -4, 5]);
    for expr in
        [of(1) / 0, of(1) << 127, of(1) << -1, of(i64::MAX) * i64::MAX * 4, of(-1).bit_length()]
    {
        assert!(matches!(value(expr), Err(LaunchError::Arithmetic(_))));
    }
}

#[test]
fn a_stored_rule_still_opens() {
    let stored = r#"{
        "parameters": [{"name": "n", "type": "u32", "range": {"start": 1, "end": 999}, "default": {"const": 300}}],
        "grid": [{"binary": ["div_ceil", {"arg": "n"}, {"const": 64}]}, {"const": 1}, {"const": 1}]
    }"#;
    let rule: LaunchRule = serde_json::from_str(stored).unwrap();
    assert_eq!(rule.grid_size(&ArgValues::new()), Ok([5, 1, 1]));
    let own = kernel().launch.unwrap();
    assert_eq!(
        serde_json::from_str::<LaunchRule>(&serde_json::to_string(&own).unwrap()).unwrap(),
        own
    );
}
