-- A sample of a ledger as it is stored, with its times counted from now.
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local ledgers = {
  spent = {lists = {tokens = {now - 2e6, 60, now - 1e6, 30}}, full_at = now + 3600e6, counted_in = 3600e6},
  held = {lists = {}, hold = now + 3600e6},
}
for name, ledger in pairs(ledgers) do
  redis.call('SET', 'tower-policy:v1:ledger:p:operation:' .. name, cmsgpack.pack(ledger), 'PX', 3600e3)
end
