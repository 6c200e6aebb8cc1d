# Publishes three messages with confirms, requeues one, and prints what it then consumes. Arguments: URL QUEUE
require "bunny"

connection = Bunny.new(ARGV[0]).start
channel = connection.create_channel
channel.prefetch(1)
channel.confirm_select
queue = channel.queue(ARGV[1], durable: true).bind("amq.topic", routing_key: "#{ARGV[1]}.*")

3.times do |n|
  channel.basic_publish("é#{n}", "amq.topic", "#{ARGV[1]}.new", persistent: true, headers: { "n" => n })
end
raise "nacked" unless channel.wait_for_confirms

channel.reject(queue.pop(manual_ack: true).first.delivery_tag, true)

inbox = Queue.new
queue.subscribe(manual_ack: true) { |*delivery| inbox << delivery }
3.times do
  info, properties, body = inbox.pop
  puts "#{body} #{properties.headers['n']} #{info.redelivered ? 1 : 0}"
  channel.ack(info.delivery_tag)
end
connection.close
