-- Format v1 with the times of writing that version 0.2 adds, all of them ten minutes ahead of the
-- clock, as after it has stepped back.
local millis = redis.call('TIME')[1] * 1000 + 600000
local micros = millis * 1000

redis.call('SET', 'tower-policy:v1:bucket:bybucket:policy', string.format('%.2f 3600000000 %.0f', micros + 7000e6, micros))
redis.call('SET', 'tower-policy:v1:ledger:byledger:policy',
  cmsgpack.pack({lists = {}, full_at = micros + 7000e6, counted_in = 3600e6, written = micros}))

local record = string.format('{"version":%.0f,"expires":%.0f,"open_until":null,"breaks":0,"isolated":true,"closed_in":0,' ..
  '"opened_at":0,"ordered_at":%.0f,"written_at":%.0f,"lease":null,"votes":{}}', millis, millis + 600000, millis, millis)
redis.call('HSET', 'tower-policy:v1:{circuits}:records', 'p:operation:op', record)
redis.call('ZADD', 'tower-policy:v1:{circuits}:expiries', millis + 600000, 'p:operation:op')
