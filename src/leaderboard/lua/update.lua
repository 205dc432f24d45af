-- Changes boards. All boards of a request are checked before any is written.
-- KEYS: `ranks` and `members` of each board of each request
-- ARGV: for each request
--   the step ('set', 'add', 'best', 'data', 'remove' or 'clear'), the member, whether there is
--   data, the data, whether ties share a rank, the start and end of the period in ms (or ''), and
--   the number of boards; then for each board
--     its format, the stored form of the score, the largest such, when it expires in ms (or '')
-- Reply: for each request { status, detail, changed, stored score, rank }, of its first board.
--   The detail is the time for OTHER_PERIOD, and the board's index for OUT_OF_RANGE.
-- Includes: leaderboard/lua/board.lua

local verdicts = {}

local function plan(step, member, board)
  local id = board.members .. board.format
  local verdict = verdicts[id] or inspect(board.ranks, board.members, board.format)
  -- Only OK is remembered, since a later request may clear the board.
  if verdict == OK then verdicts[id] = OK end
  if step == 'clear' then return verdict == UNKNOWN and UNKNOWN or OK end
  if verdict ~= OK then return verdict end

  board.element, board.old = find(board.ranks, board.members, member)
  if step == 'data' or step == 'remove' then return OK end
  if board.expires_at ~= '' and tonumber(board.expires_at) <= now() then return EXPIRED end
  if step == 'add' then
    board.new = board.new + (board.old or 0)
  elseif step == 'best' and board.old then
    board.new = math.min(board.new, board.old)
  end
  return math.abs(board.new) > tonumber(board.limit) and OUT_OF_RANGE or OK
end

local function move(member, board)
  -- The first write is one that a full server refuses, and then it allows the rest.
  local serial = redis.call('HINCRBY', board.members, 'serial', '1')
  local prefix = string.format('%012x', serial)
  if serial == 1 then
    redis.call('HSET', board.members, 'format', board.format)
    -- While it was empty, the board suited every format.
    verdicts = {}
  end
  redis.call('HSET', board.members, 'm:' .. member, prefix)
  redis.call('ZADD', board.ranks, string.format('%d', board.new), prefix .. member)
  if board.element then redis.call('ZREM', board.ranks, board.element) end
  board.element = prefix .. member
end

-- Says whether the step had an effect.
local function apply(step, member, data, board)
  if step == 'clear' then return redis.call('UNLINK', board.ranks, board.members) > 0 end
  if step == 'data' or step == 'remove' then
    if not board.element then return false end
    if step == 'data' then
      redis.call('HSET', board.members, 'd:' .. member, data)
    elseif redis.call('ZCARD', board.ranks) == 1 then
      -- Counted first: while its slot moves, Redis refuses to look at a key that was just emptied.
      redis.call('UNLINK', board.ranks, board.members)
    else
      redis.call('HDEL', board.members, 'm:' .. member, 'd:' .. member)
      redis.call('ZREM', board.ranks, board.element)
    end
    return true
  end
  local is_moved = board.new ~= board.old
  if is_moved then move(member, board) end
  if data and (is_moved or step ~= 'best') then
    redis.call('HSET', board.members, 'd:' .. member, data)
  end
  return is_moved
end

local function run(at, boards)
  local step, member, has_data, data, shares_ranks, from, to = unpack(ARGV, at, at + 6)
  if is_other_period(from, to) then return { OTHER_PERIOD, now(), 0, 0, 0 } end
  for index, board in ipairs(boards) do
    local status = plan(step, member, board)
    if status ~= OK then return { status, index - 1, 0, 0, 0 } end
  end
  local first, changed = boards[1], 0
  for _, board in ipairs(boards) do
    if apply(step, member, has_data == '1' and data, board) and board == first then changed = 1 end
  end
  if not first.new then return { OK, 0, changed, 0, 0 } end
  local rank = shares_ranks == '1' and shared_rank(first.ranks, first.new)
    or redis.call('ZRANK', first.ranks, first.element) + 1
  -- Last, because a board that is just expiring goes at once.
  for _, board in ipairs(boards) do
    if board.expires_at ~= '' then
      redis.call('PEXPIREAT', board.members, board.expires_at)
      redis.call('PEXPIREAT', board.ranks, board.expires_at)
    end
  end
  return { OK, 0, changed, first.new, rank }
end

local replies, key, at = {}, 1, 1
while at <= #ARGV do
  local request, boards = at, {}
  at = at + 8
  for index = 1, tonumber(ARGV[request + 7]) do
    boards[index] = {
      ranks = KEYS[key], members = KEYS[key + 1],
      format = ARGV[at], new = tonumber(ARGV[at + 1]), limit = ARGV[at + 2], expires_at = ARGV[at + 3],
    }
    key, at = key + 2, at + 4
  end
  replies[#replies + 1] = run(request, boards)
end
return replies
