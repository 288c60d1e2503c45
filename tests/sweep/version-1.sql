BEGIN TRANSACTION;
CREATE TABLE points (
    id INTEGER PRIMARY KEY, sweep INTEGER NOT NULL REFERENCES sweeps,
    job TEXT NOT NULL, executor TEXT NOT NULL, vars TEXT NOT NULL, flags TEXT NOT NULL, input TEXT NOT NULL,
    devices TEXT NOT NULL, device_model TEXT NOT NULL, driver TEXT NOT NULL,
    repeats INTEGER NOT NULL, failure TEXT, message TEXT NOT NULL, golden TEXT
);
INSERT INTO "points" VALUES(1,1,'job','executor','{"n": 1}','--set n=1','input','cpu:0','a CPU','a driver',5,NULL,'',NULL);
CREATE TABLE samples (
    id INTEGER PRIMARY KEY, point INTEGER NOT NULL REFERENCES points, host TEXT NOT NULL,
    fps REAL NOT NULL, frames INTEGER NOT NULL, seconds REAL NOT NULL, batch INTEGER NOT NULL, depth INTEGER NOT NULL,
    latency_p50 REAL NOT NULL, latency_p99 REAL NOT NULL, peak_memory INTEGER NOT NULL, device_memory INTEGER NOT NULL,
    steps TEXT NOT NULL, launches TEXT NOT NULL, "limit" TEXT NOT NULL
);
INSERT INTO "samples" VALUES(1,1,'host',99.0,100,1.01010101010101016605e+00,4,3,0.01,0.02,1048576,1024,'{"read": 0.00101010101010101, "lut": 0.00909090909090909}','[{"label": "lut", "kernel": "lut", "seconds": 0.00909090909090909, "flops": 0}]','lut');
INSERT INTO "samples" VALUES(2,1,'host',100.0,100,1.0,4,3,0.01,0.02,1048576,1024,'{"read": 0.001, "lut": 0.009000000000000001}','[{"label": "lut", "kernel": "lut", "seconds": 0.009000000000000001, "flops": 0}]','lut');
INSERT INTO "samples" VALUES(3,1,'host',101.0,100,9.90099009900990090216e-01,4,3,0.01,0.02,1048576,1024,'{"read": 0.0009900990099009901, "lut": 0.008910891089108912}','[{"label": "lut", "kernel": "lut", "seconds": 0.008910891089108912, "flops": 0}]','lut');
INSERT INTO "samples" VALUES(4,1,'host',100.0,100,1.0,4,3,0.01,0.02,1048576,1024,'{"read": 0.001, "lut": 0.009000000000000001}','[{"label": "lut", "kernel": "lut", "seconds": 0.009000000000000001, "flops": 0}]','lut');
INSERT INTO "samples" VALUES(5,1,'host',100.0,100,1.0,4,3,0.01,0.02,1048576,1024,'{"read": 0.001, "lut": 0.009000000000000001}','[{"label": "lut", "kernel": "lut", "seconds": 0.009000000000000001, "flops": 0}]','lut');
CREATE TABLE sweeps (
    id INTEGER PRIMARY KEY, label TEXT NOT NULL, started TEXT NOT NULL, finished TEXT,
    host TEXT NOT NULL, git_commit TEXT, versions TEXT NOT NULL, work TEXT NOT NULL
);
INSERT INTO "sweeps" VALUES(1,'main','2026-01-01T00:00:00','later','host',NULL,'{"runner": "0.1.0"}','');
CREATE INDEX points_by_sweep ON points (sweep);
CREATE INDEX samples_by_point ON samples (point);
COMMIT;
PRAGMA application_id = 1919839858;
PRAGMA user_version = 1;
