"""Keys, and the parts of a policy that many tests need."""

ADMIN_KEY = "the-key-of-the-administrator"
AUDIT_KEY = "the-key-that-signs-the-audit-log"
ADMIN = {"listen": "127.0.0.1:0", "key": ADMIN_KEY}
# What each call to a scripted agent costs, in dollars, so that a budget is a number of calls.
PRICE = {"per_call": 1}


def key_of(caller):
    return f"the-key-of-caller-{caller}"


APP_KEY = key_of("app")


def callers(*plain, **others):
    """A policy's section of callers, each with a key that follows from its name."""
    sections = {name: {} for name in plain} | others
    return {name: {"key": key_of(name)} | section for name, section in sections.items()}


def room_for(calls):
    return {"budget": {"usd": calls, "per": "lifetime"}}
