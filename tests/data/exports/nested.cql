CREATE TYPE src.u (a text, "B" int, c timestamp, l frozen<list<text>>);
CREATE TABLE src.w (
    id text PRIMARY KEY, t tuple<int, text, blob>, u frozen<u>, m map<timestamp, text>, l list<double>,
    v vector<float, 2>, d duration, i inet, s set<uuid>, dec decimal, ts timestamp, mt map<time, date>, b blob,
    li list<inet>
);
