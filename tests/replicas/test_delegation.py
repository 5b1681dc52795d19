"""An agent's own calls stay in their tree when they reach another replica than its root did."""

from harness.policy import callers, room_for
from harness.replica_case import ReplicaCase
from harness.waiting import becomes, meanwhile


class Delegation(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        known = callers(
            "app",
            thrifty=room_for(2),
            planner={"acts_as": "planner", "require_call_path": True},
            impostor={"acts_as": "echo"},
        )
        cls.start_replicas({"callers": known, "agents": {"planner": cls.agent.section()}})

    def start_root(self, caller):
        """Leaves a call at `planner`, for the test to act as that agent, and returns its path."""
        self.text = self.agent.hold()
        self.root = meanwhile(self.replicas[0].chat, caller, self.text, model="planner")
        self.addCleanup(self.end_root)
        [call] = self.agent.wait_for(self.text)
        return {"x-usher-call-path": call.headers["x-usher-call-path"]}

    def end_root(self):
        self.agent.release(self.text)
        return self.root.result()

    def test_a_call_on_another_replica_joins_the_tree(self):
        _, b, c = self.replicas
        path = self.start_root("app")
        b.chat("planner", headers=path).expect(200)
        root = self.end_root().id

        def tree():
            rows = [row for row in c.ledger() if row["root"] == root]
            return {(row["caller"], row["parent"]) for row in rows}

        becomes(tree, {("app", None), ("planner", root)})

    def test_it_is_paid_from_the_roots_budget(self):
        _, b, c = self.replicas
        path = self.start_root("thrifty")
        b.chat("planner", headers=path).expect(200)
        # The root holds the other dollar.
        c.chat("planner", headers=path).expect(429)
        self.end_root()
        self.everywhere(lambda replica: replica.chat("thrifty").status, 402)

    def test_a_loop_is_seen_across_replicas(self):
        path = self.start_root("app")
        self.replicas[1].chat("planner", headers=path, model="planner").expect(508)

    def test_a_path_serves_only_its_agent_and_only_until_its_root_ends(self):
        path = self.start_root("app")
        self.replicas[1].chat("impostor", headers=path, model="planner").expect(403)
        self.replicas[1].chat("planner", headers=path).expect(200)
        self.end_root()
        self.everywhere(lambda replica: replica.chat("planner", headers=path).status, 403)
