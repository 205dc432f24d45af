-- What the scripts of any pattern may need.
-- Exports: digits, accepted, by_name

-- Redis 7.2.4 would pass a round Lua number as `1e+8`.
function digits(number)
  return string.format('%d', number)
end

-- The reply of `redis.pcall`, or nil for a refusal.
function accepted(reply)
  if type(reply) ~= 'table' or not reply.err then return reply end
end

function by_name(pairs_in_a_row)
  local fields = {}
  for i = 1, #pairs_in_a_row, 2 do
    fields[pairs_in_a_row[i]] = pairs_in_a_row[i + 1]
  end
  return fields
end
