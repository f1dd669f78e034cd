//! The part of a launch rule that follows from the graph alone.

use isa::LaunchRule;

use super::Graph;
use crate::expr::Overflow;

impl Graph {
    /// The parameters, grid and preconditions.
    ///
    /// The host works a grid out exactly, while the kernel's own arithmetic wraps. A launch on
    /// which the two would differ is refused.
    pub(crate) fn launch_rule(&self) -> LaunchRule {
        let on_host = |expr, overflow| {
            let expr = self.exprs.at_launch_after(expr, &self.parameters, &[], overflow);
            expr.expect("the builder has checked that the host can compute it")
        };
        let mut rule = LaunchRule::default();
        rule.parameters.clone_from(&self.parameters);
        rule.grid = self.grid.map(|size| on_host(size, Overflow::Exact));
        for (condition, message) in self.preconditions.iter().chain(&self.pointer_checks) {
            rule.require(on_host(*condition, Overflow::Exact), message);
        }
        for (axis, name) in ["x", "y", "z"].into_iter().enumerate() {
            let wrapped = on_host(self.grid[axis], Overflow::Wraps);
            if wrapped != rule.grid[axis] {
                let message =
                    format!("the grid's size along {name} overflows an i32; split the problem");
                rule.require(rule.grid[axis].clone().binary(isa::LaunchOp::Eq, wrapped), message);
            }
        }
        rule
    }
}
