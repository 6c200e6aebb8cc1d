<?php
// Publishes three messages with confirms, requeues one, and prints what it then consumes. Arguments: URL QUEUE
require_once 'PhpAmqpLib/autoload.php';

use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;
use PhpAmqpLib\Wire\AMQPTable;

$url = parse_url($argv[1]);
$queue = $argv[2];
$vhost = urldecode(substr($url['path'], 1));
$connection = new AMQPStreamConnection($url['host'], $url['port'], $url['user'], $url['pass'], $vhost);
$channel = $connection->channel();
$channel->basic_qos(0, 1, false);
$channel->confirm_select();
$channel->set_nack_handler(fn () => throw new Exception('nacked'));
$channel->queue_declare($queue, false, true, false, false);
$channel->queue_bind($queue, 'amq.topic', "$queue.*");

foreach (range(0, 2) as $n) {
    $properties = ['delivery_mode' => 2, 'application_headers' => new AMQPTable(['n' => $n])];
    $channel->basic_publish(new AMQPMessage("é$n", $properties), 'amq.topic', "$queue.new");
}
$channel->wait_for_pending_acks();

$channel->basic_get($queue)->reject(true);

$left = 3;
$channel->basic_consume($queue, '', false, false, false, false, function ($message) use (&$left) {
    $n = $message->get('application_headers')->getNativeData()['n'];
    printf("%s %d %d\n", $message->getBody(), $n, $message->isRedelivered());
    $message->ack();
    $left--;
});
while ($left > 0) {
    $channel->wait();
}
$connection->close();
