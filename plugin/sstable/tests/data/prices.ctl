quote prices,
id timeuuid,
date timestamp, //default as yyyy-MM-dd
settled timestamp<MM/dd/yyyy hh:mm:ss.SSS,

open decimal,
volume bigint,
note text,
