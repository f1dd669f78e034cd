//! Expressions that turn a GEMM's sums into its output.

mod evaluate;
mod graph;
mod parse;

use std::{fmt, str::FromStr};

use crate::{Error, fields::stored_as_text};

/// An expression for each element of D, such as `gelu(alpha*acc + bias)`.
///
/// | Part | Meaning |
/// |---|---|
/// | `acc` | The sum over K, with scales applied |
/// | `gate`, `up` | The two sums of a gated product. `acc` is the gate's |
/// | `c`, `alpha`, `beta` | As in BLAS. If `c` appears only in `beta*c`, C is not read when beta is 0 |
/// | `bias`, `NAME_row` | An `f32` for each of the M rows, behind a pointer of that name |
/// | `NAME_col` | An `f32` for each of the N columns |
/// | `+ - * /`, numbers | Arithmetic in `f32`, or in `f64` for an `f64` GEMM |
/// | `relu`, `silu`, `sigmoid`, `tanh`, `exp`, `abs`, `min`, `max`, `clamp(x, low, high)` | As usual |
/// | `gelu` | The tanh approximation, as in hipBLASLt |
#[derive(Clone, Debug, PartialEq)]
pub struct Epilogue {
    /// The tokens in lower case, with single spaces: safe to put in a comment.
    text: String,
    root: Term,
}

/// A node of the expression.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Term {
    Number(f64),
    Leaf(Leaf),
    Unary(Unary, Box<Term>),
    Binary(Binary, Box<Term>, Box<Term>),
}

/// A value that comes from the kernel's arguments or sums.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Leaf {
    Acc,
    Gate,
    Up,
    C,
    Alpha,
    Beta,
    Vector(String, Along),
}

/// What a vector has one element for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Along {
    Rows,
    Columns,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unary {
    Negate,
    Abs,
    Relu,
    Gelu,
    Silu,
    Sigmoid,
    Tanh,
    Exp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Min,
    Max,
}

impl Term {
    /// The leaves, left to right, but for those under a term that is `skipped`.
    fn leaves(&self, skipped: fn(&Term) -> bool) -> Vec<&Leaf> {
        let mut leaves = Vec::new();
        self.add_leaves(skipped, &mut leaves);
        leaves
    }

    fn add_leaves<'t>(&'t self, skipped: fn(&Term) -> bool, leaves: &mut Vec<&'t Leaf>) {
        match self {
            _ if skipped(self) => {}
            Self::Number(_) => {}
            Self::Leaf(leaf) => leaves.push(leaf),
            Self::Unary(_, operand) => operand.add_leaves(skipped, leaves),
            Self::Binary(_, left, right) => {
                left.add_leaves(skipped, leaves);
                right.add_leaves(skipped, leaves);
            }
        }
    }

    fn is_beta_times_c(&self) -> bool {
        let Self::Binary(Binary::Multiply, left, right) = self else { return false };
        matches!(
            (&**left, &**right),
            (Self::Leaf(Leaf::Beta), Self::Leaf(Leaf::C))
                | (Self::Leaf(Leaf::C), Self::Leaf(Leaf::Beta))
        )
    }
}

impl Epilogue {
    /// The whole expression.
    pub(crate) fn root(&self) -> &Term {
        &self.root
    }

    /// `acc`.
    pub(crate) fn plain() -> Self {
        Self { text: "acc".to_owned(), root: Term::Leaf(Leaf::Acc) }
    }

    /// `silu(gate) * up`.
    pub(crate) fn swiglu() -> Self {
        parse::epilogue("silu(gate) * up").expect("it is well formed")
    }

    /// This times `up`.
    pub(crate) fn times_up(&self) -> Self {
        let [root, up] = [self.root.clone(), Term::Leaf(Leaf::Up)].map(Box::new);
        Self {
            text: format!("({}) * up", self.text),
            root: Term::Binary(Binary::Multiply, root, up),
        }
    }

    /// Whether a sum, a factor, `c` or a vector of this name appears.
    pub fn mentions(&self, name: &str) -> bool {
        parse::leaf(name).is_some_and(|leaf| self.root.leaves(|_| false).contains(&&leaf))
    }

    /// Whether C is read when beta has this value.
    pub(crate) fn reads_c(&self, beta: f64) -> bool {
        if beta == 0.0 {
            self.root.leaves(Term::is_beta_times_c).contains(&&Leaf::C)
        } else {
            self.mentions("c")
        }
    }

    /// Whether it adds or subtracts anywhere.
    pub(crate) fn has_sum(&self) -> bool {
        fn has_sum(term: &Term) -> bool {
            match term {
                Term::Number(_) | Term::Leaf(_) => false,
                Term::Unary(_, x) => has_sum(x),
                Term::Binary(Binary::Add | Binary::Subtract, ..) => true,
                Term::Binary(_, left, right) => has_sum(left) || has_sum(right),
            }
        }
        has_sum(&self.root)
    }

    /// Each vector once, in order of appearance.
    pub(crate) fn vectors(&self) -> Vec<(&str, Along)> {
        let mut vectors = Vec::new();
        for leaf in self.root.leaves(|_| false) {
            if let Leaf::Vector(name, along) = leaf
                && !vectors.contains(&(name.as_str(), *along))
            {
                vectors.push((name.as_str(), *along));
            }
        }
        vectors
    }
}

/// `alpha*acc + beta*c`.
impl Default for Epilogue {
    fn default() -> Self {
        parse::epilogue("alpha*acc + beta*c").expect("the BLAS epilogue is well formed")
    }
}

impl fmt::Display for Epilogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl FromStr for Epilogue {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse::epilogue(text)
    }
}

stored_as_text!(Epilogue);

#[cfg(test)]
mod tests {
    use gpu_arch::DataType;

    use super::*;
    use crate::Expected;

    /// With acc 3, and 2 for everything else.
    fn evaluate(text: &str) -> Expected {
        let value = |leaf: &Leaf| Expected::new(if *leaf == Leaf::Acc { 3.0 } else { 2.0 }, 0.0);
        text.parse::<Epilogue>().unwrap().evaluate(DataType::F32, &value)
    }

    #[test]
    fn precedence_is_the_usual_one_and_exact_steps_have_no_error() {
        for (text, want) in [
            ("ALPHA*acc + beta*C", 10.0),
            ("acc - bias - 1", 0.0),
            ("-acc * -(x_col + 2.5e-1)", 6.75),
            ("clamp(acc*acc, -1, 6) + relu(-acc)", 6.0),
        ] {
            assert_eq!(evaluate(text), Expected::new(want, 0.0), "{text}");
        }
    }

    /// The values are PyTorch's, to seven digits.
    #[test]
    fn activations_match_published_values() {
        for (text, want) in [
            ("gelu(acc - 2)", 0.841_192),
            ("silu(acc - 2)", 0.731_058_6),
            ("gelu(1 - acc)", -0.045_402_3),
        ] {
            let got = evaluate(text);
            assert!((got.value - want).abs() < 1e-6 && got.error < 1e-5, "{text}: {got:?}");
        }
    }

    #[test]
    fn c_is_skipped_only_under_beta() {
        let reads = |text: &str, beta| text.parse::<Epilogue>().unwrap().reads_c(beta);
        assert!(!reads("relu(acc + c*beta)", 0.0) && reads("relu(acc + c*beta)", 1.0));
        assert!(reads("beta*acc + c", 0.0) && !reads("acc", 1.0));
    }

    #[test]
    fn mistakes_are_named() {
        let deep = format!("{}acc{}", "(".repeat(40), ")".repeat(40));
        let long = format!("acc{}", "+1".repeat(300));
        for (text, cause) in [
            ("gelu(acc", "expected `)`"),
            ("acc + biass", "unknown name `biass`"),
            ("erf(acc)", "unknown function `erf`"),
            ("clamp(acc, 1)", "3 arguments"),
            ("acc; halt", "';'"),
            ("acc acc", "expected an operator"),
            ("acc * 1e999", "1e999"),
            ("bias", "`acc`"),
            ("", "expected a number"),
            (&deep, "nested"),
            (&long, "tokens"),
        ] {
            let message = text.parse::<Epilogue>().unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
