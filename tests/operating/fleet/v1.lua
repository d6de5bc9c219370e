-- Format v1, with its times set around the present.
local millis = redis.call('TIME')[1] * 1000
local micros, later = millis * 1000, millis + 600000

redis.call('SET', 'tower-policy:v1:window:bywindow:operation:GET%20/a', cmsgpack.pack({micros - 5e6, 1, micros, 1}))
redis.call('SET', 'tower-policy:v1:window:bycaller:caller:a84a0c6a58990830', cmsgpack.pack({micros, 1}))
redis.call('SET', 'tower-policy:v1:bucket:bybucket:policy', string.format('%.2f 3600000000', micros + 7200e6))

local records = {
  open = '"open_until":LATER,"breaks":1,"isolated":false,"closed_in":0,"lease":null,"votes":{"a":LATER}',
  leased = '"open_until":NOW,"breaks":1,"isolated":false,"closed_in":0,"lease":{"id":7,"node":"a","until":LATER},"votes":{}',
  isolated = '"open_until":null,"breaks":0,"isolated":true,"closed_in":0,"lease":null,"votes":{}',
  due = '"open_until":NOW,"breaks":2,"isolated":false,"closed_in":0,"lease":null,"votes":{}',
  closed = '"open_until":null,"breaks":0,"isolated":false,"closed_in":NOW,"lease":null,"votes":{}',
  op = '"open_until":null,"breaks":0,"isolated":false,"closed_in":0,"lease":null,"votes":{"a":LATER}',
}
for operation, members in pairs(records) do
  local record = '{"version":NOW,"expires":LATER,"opened_at":0,"ordered_at":0,' .. members .. '}'
  record = record:gsub('%u+', {NOW = string.format('%.0f', millis), LATER = string.format('%.0f', later)})
  redis.call('HSET', 'tower-policy:v1:{circuits}:records', 'p:operation:' .. operation, record)
  redis.call('ZADD', 'tower-policy:v1:{circuits}:expiries', later, 'p:operation:' .. operation)
end
