CREATE TABLE events (id INTEGER PRIMARY KEY, name TEXT NOT NULL, day TEXT NOT NULL);
CREATE TABLE places (id INTEGER PRIMARY KEY, name TEXT NOT NULL, dietary_type TEXT NOT NULL, rating REAL NOT NULL);
CREATE TABLE help (id INTEGER PRIMARY KEY, topic TEXT NOT NULL, advice TEXT NOT NULL);
CREATE TABLE handoff_requests (id INTEGER PRIMARY KEY, resident TEXT NOT NULL, summary TEXT NOT NULL);
CREATE TABLE memories (
  id       INTEGER PRIMARY KEY,
  resident TEXT NOT NULL,
  key      TEXT NOT NULL,
  value    TEXT NOT NULL,
  state    TEXT NOT NULL CHECK (state IN ('approved', 'forgotten')),
  UNIQUE (resident, key)
);

INSERT INTO events (name, day) VALUES ('Farmers market', 'Saturday'), ('Repair evening', 'Thursday');
INSERT INTO places (name, dietary_type, rating) VALUES
  ('Green Lantern Kitchen', 'vegan', 4.4), ('Corner Grill', 'any', 3.9), ('Olive Court', 'halal', 4.6);
INSERT INTO help (topic, advice) VALUES
  ('meals', 'The town hall delivers meals on weekdays.'), ('transport', 'The shuttle leaves the library every hour.');
INSERT INTO memories (resident, key, value, state) VALUES ('resident@example.com', 'seating', 'outdoors', 'approved');

-- The counters. Writes to these tables are not counted.
CREATE TABLE executions (id INTEGER PRIMARY KEY, tool TEXT NOT NULL, call_id TEXT NOT NULL);
CREATE TABLE writes (id INTEGER PRIMARY KEY, target TEXT NOT NULL);
