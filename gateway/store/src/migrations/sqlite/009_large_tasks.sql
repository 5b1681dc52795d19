-- Sums what each caller has stored. Small requests are left out, so that the sum stays quick.
CREATE INDEX large_tasks ON tasks (caller, bytes) WHERE bytes >= 65536;
