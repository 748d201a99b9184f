"""The SAM template as CloudFormation would see it: transformed by the real translator, with its functions resolved."""

import copy
import functools
import json
import re
from types import SimpleNamespace

from samtranslator.translator.transform import transform
from samtranslator.yaml_helper import yaml_parse

from tests.support.tools import ROOT

TEMPLATE = yaml_parse((ROOT / "infra/template.yaml").read_text())
_NOTHING = object()


@functools.cache
def _transformed():
    template = copy.deepcopy(TEMPLATE)
    template["Globals"]["Function"]["CodeUri"] = "s3://uploads/bundle.zip"
    return transform(template, {}, SimpleNamespace(load=dict))


class Stack:
    """`stack[ID]` is a resource's properties. A resource's name is its id, or `table`; an attribute is `ID.Name`."""

    def __init__(self, table="Table", **parameters):
        defaults = {name: each["Default"] for name, each in TEMPLATE["Parameters"].items() if "Default" in each}
        self._values = {**defaults, **parameters, "Table": table, "Secret": f"{table}-secret", "AWS::NoValue": _NOTHING}
        self.resources = self._resolve(_transformed()["Resources"])

    def __getitem__(self, name):
        return self.resources[name]["Properties"]

    def refusals(self):
        rules = [rule for rule in self._resolve(TEMPLATE["Rules"]).values() if rule["RuleCondition"]]
        return [each["AssertDescription"] for rule in rules for each in rule["Assertions"] if not each["Assert"]]

    def env(self, function):
        return self[function]["Environment"]["Variables"]

    def variables(self, function):
        """All that the function reads: its environment, and the stack's secret."""
        return {**self.env(function), **json.loads(self["Secret"]["SecretString"])}

    def allowed(self, function):
        """Every (action, resource) that the function's role grants."""
        role = self[self[function]["Role"].removesuffix(".Arn")]
        policies = [*role.get("Policies", []), *(self[name] for name in role["ManagedPolicyArns"])]
        statements = [statement for policy in policies for statement in policy["PolicyDocument"]["Statement"]]
        return {
            (action, resource)
            for each in statements
            for action in each["Action"]
            for resource in (each["Resource"] if isinstance(each["Resource"], list) else [each["Resource"]])
        }

    def _resolve(self, node):
        resolve = self._resolve
        match node:
            case {"Ref": name}:
                return self._values.get(name, name)
            case {"Fn::GetAtt": path}:
                return ".".join(path)
            case {"Fn::Sub": [text, given]}:
                return re.sub(r"\$\{(.*?)\}", lambda found: resolve(given.get(found[1], {"Ref": found[1]})), text)
            case {"Fn::Sub": text}:
                return resolve({"Fn::Sub": [text, {}]})
            case {"Fn::If": [condition, yes, no]}:
                return resolve(yes if resolve({"Condition": condition}) else no)
            case {"Condition": str(name)} if len(node) == 1:
                return resolve(TEMPLATE["Conditions"][name])
            case {"Fn::Equals": [left, right]}:
                return resolve(left) == resolve(right)
            case {"Fn::Contains": [choices, value]}:
                return resolve(value) in choices
            case {"Fn::Not": [condition]}:
                return not resolve(condition)
            case {"Fn::And": conditions}:
                return all(resolve(conditions))
            case {"Fn::Or": conditions}:
                return any(resolve(conditions))
            case dict():
                return {key: value for key, each in node.items() if (value := resolve(each)) is not _NOTHING}
            case list():
                return [value for each in node if (value := resolve(each)) is not _NOTHING]
        return node
