"""The last version of the policy that was applied, anywhere, is in force on every replica."""

import json

from harness.gateway import Gateway
from harness.policy import callers, key_of, room_for
from harness.replica_case import ReplicaCase
from harness.stores import dump
from harness.waiting import becomes, eventually, together


class Policy(ReplicaCase):
    """Each version of the policy has an agent of a name of its own, by which it is known."""

    def setUp(self):
        super().setUp()
        self.a, self.b, self.c = self.start_replicas(self.version("first"), with_redis=False)
        for replica in self.replicas:
            self.addCleanup(replica.kill)

    def version(self, name, app=None, **section):
        policy = {
            "callers": callers(app=app or {}),
            "agents": {name: self.agent.section(**section)},
        }
        return self.with_echo(policy)

    def in_force(self, replica):
        [name] = {model.partition("/")[0] for model in replica.models("app")} - {"auto", "echo"}
        return name

    def edit(self, replica, shown, old, new):
        edit = {"text": shown["text"].replace(f'"{old}"', f'"{new}"'), "base": shown["version"]}
        return replica.admin("PUT", "/api/policy", edit)

    def history(self):
        return self.a.read("policy/versions")["versions"]

    def test_an_edit_of_any_replicas_file_reaches_all_as_one_version(self):
        for replica, name in [(self.b, "second"), (self.c, "third")]:
            replica.write(self.version(name))
            self.everywhere(self.in_force, name)
        self.everywhere(lambda replica: replica.chat("app", model="third").status, 200)
        self.assertEqual(len({each.read("policy")["version"] for each in self.replicas}), 1)
        self.assertEqual([version["author"] for version in self.history()], ["file"] * 3)
        self.assertNotIn(key_of("app"), dump(self.stores["storage"]))

    def test_an_edit_through_the_api_reaches_all_and_outlasts_a_restart_of_all(self):
        files = [replica.file.read_text() for replica in self.replicas]
        self.edit(self.b, self.c.read("policy"), "first", "edited").expect(200)
        self.assertEqual(self.in_force(self.b), "edited")
        self.everywhere(self.in_force, "edited")
        self.assertEqual([replica.file.read_text() for replica in self.replicas], files)
        together(Gateway.stop, self.replicas)
        together(Gateway.start, self.replicas)
        self.assertEqual([self.in_force(replica) for replica in self.replicas], ["edited"] * 3)

    def test_of_edits_to_one_version_on_all_replicas_at_once_one_wins(self):
        shown, names = self.a.read("policy"), ["red", "green", "blue"]
        edits = list(zip(self.replicas, names, strict=True))
        replies = together(lambda edit: self.edit(edit[0], shown, "first", edit[1]), edits)
        statuses = [reply.status for reply in replies]
        self.assertCountEqual(statuses, [200, 409, 409])
        self.everywhere(self.in_force, names[statuses.index(200)])

    def test_a_restart_with_an_older_file_does_not_roll_back_but_the_history_does(self):
        self.a.write(self.version("second"))
        self.everywhere(self.in_force, "second")
        self.b.stop()
        # Neither a comment nor the layout makes it new.
        self.b.file.write_text(f"# As before\n{json.dumps(self.b.own | self.b.policy)}\n")
        self.b.start()
        self.assertEqual([self.in_force(replica) for replica in self.replicas], ["second"] * 3)
        self.assertRegex("\n".join(self.b.complaints()), "ignored")
        [_, first] = self.history()

        base = {"base": self.c.read("policy")["version"]}
        self.c.admin("POST", f"/api/policy/versions/{first['number']}/rollback", base).expect(200)
        self.everywhere(self.in_force, "first")

    def test_a_deployment_of_an_earlier_file_rolls_back_on_an_old_disk_and_on_a_new_one(self):
        self.a.write(self.version("second"))
        self.everywhere(self.in_force, "second")
        self.a.stop()
        self.a.write(self.version("first"))
        self.a.start()
        self.everywhere(self.in_force, "first")
        self.new_replica(self.version("second"), **self.stores).start().stop()
        self.everywhere(self.in_force, "second")

    def test_a_file_can_step_back_but_a_copy_that_comes_late_cannot(self):
        for name in ["second", "third"]:
            self.a.write(self.version(name))
            self.everywhere(self.in_force, name)
        self.b.write(self.version("second"))
        eventually(lambda: "ignored" in "".join(self.b.complaints()), "the copy to be ignored")
        self.assertEqual([self.in_force(replica) for replica in self.replicas], ["third"] * 3)
        self.a.write(self.version("second"))
        self.everywhere(self.in_force, "second")

    def test_a_replica_that_fails_to_start_applies_nothing(self):
        taken = {"listen": self.a.own["listen"]}
        self.new_replica(self.version("failed"), **self.stores, **taken).fail_to_start()
        self.a.stop()
        self.assertEqual(self.in_force(self.a.start()), "first")

    def test_a_start_with_a_new_file_applies_it_to_all(self):
        self.new_replica(self.version("deployed"), **self.stores).start().stop()
        self.everywhere(self.in_force, "deployed")

    def test_a_bad_edit_reaches_no_replica(self):
        self.a.write(self.version("bad") | {"no_such_key": 1})
        becomes(lambda: self.a.metric("usher_policy_refused"), 1)
        self.assertEqual([self.in_force(replica) for replica in self.replicas], ["first"] * 3)
        self.assertEqual(len(self.history()), 1)

    def test_a_schema_file_travels_with_the_policy(self):
        (self.a.folder / "quote.json").write_text('{"type": "object", "required": ["kilograms"]}')
        skill = {"description": "Prices a shipment", "schemas": {"1": {"input": "quote.json"}}}
        self.a.write(self.version("freight", skills={"quote": skill}))
        self.everywhere(self.in_force, "freight")
        self.assertIn("kilograms", self.b.chat("app", "{}", model="freight/quote").text)
        self.b.chat("app", '{"kilograms": 3}', model="freight/quote").expect(200)

    def test_a_replica_that_cannot_load_a_version_keeps_its_last_and_tries_again(self):
        for replica in (self.a, self.b):
            (replica.folder / "usher.env").write_text("RELEASE=1.2.3\n")
        (self.c.folder / "usher.env").write_text("")
        self.a.write(self.version("second", version="${RELEASE}") | {"env_file": "usher.env"})
        becomes(lambda: self.in_force(self.b), "second")
        becomes(lambda: self.c.metric("usher_policy_refused"), 1)
        self.assertEqual(self.in_force(self.c), "first")
        eventually(lambda: "RELEASE" in "".join(self.c.complaints()), "the reason to be logged")

        (self.c.folder / "usher.env").write_text("RELEASE=1.2.3\n")
        self.everywhere(self.in_force, "second")
        self.everywhere(lambda replica: replica.metric("usher_policy_refused"), 0)

    def test_a_lowered_budget_takes_back_the_slices_of_the_old_one(self):
        self.a.write(self.version("rich", app=room_for(5000)))
        self.everywhere(self.in_force, "rich")
        for replica in self.replicas:
            replica.chat("app").expect(200)
        self.a.write(self.version("poor", app=room_for(10)))
        self.everywhere(self.in_force, "poor")
        self.assertEqual(sum(together(lambda each: self.spend_all(each, "app"), self.replicas)), 7)
