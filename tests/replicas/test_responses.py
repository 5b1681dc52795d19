"""A stored response is the same on every replica, at once."""

from harness.policy import callers, key_of
from harness.replica_case import ReplicaCase

PATH = "/v1/responses"


class Responses(ReplicaCase):
    def test_a_chain_moves_from_replica_to_replica_and_a_deletion_holds_on_all(self):
        _, b, _ = self.start_replicas({"callers": callers("app")}, with_redis=False)
        previous = None
        for text, replica in zip(["one", "two", "recall"], self.replicas, strict=True):
            body = {"model": "echo", "input": text, "previous_response_id": previous}
            response = replica.post(key_of("app"), PATH, body).expect(200)
            previous = response["id"]
        self.assertEqual(response["output"][0]["content"][0]["text"], '["one", "two"]')
        b.request("app", "DELETE", f"{PATH}/{previous}").expect(200)
        for replica in self.replicas:
            replica.request("app", "GET", f"{PATH}/{previous}").expect(404)
