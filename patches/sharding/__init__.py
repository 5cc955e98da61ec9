"""Sharding rules for operators that a release lacks, and corrections of those that it gets wrong.

A rule (`_rules/`) describes an operator by a `Layout`. `_planner` chooses placements from it and `_executor` runs
the call. torch plans first: `_routing` takes a call over only if torch has no plan, or one that `_audit` refutes.
`_adapter` and `_interception` hold all that differs between releases.
"""

RULE_TABLES = ("op_single_dim_strategy_funcs", "op_strategy_funcs", "op_to_rules")
"""Where torch's propagator keeps rules, in the order in which it looks. A release may lack some."""
PLANNER = "sharding.planner"
"""The patch that connects this folder's rules to DTensor's dispatcher."""
