import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.msgpack.jackson.dataformat.MessagePackFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.requestreply.ReplyingKafkaTemplate;
import org.springframework.kafka.support.TopicPartitionOffset;

/**
 * A front end that gets its rankings through Kafka, with Spring's ReplyingKafkaTemplate.
 *
 * <p>With ULARA_KAFKA set, run `ulara init --replies 32`, start `ulara fuse`, and then run
 * `mvn --quiet compile exec:java` in this example's folder.
 */
public class Search {
  @JsonIgnoreProperties(ignoreUnknown = true)
  public record Fused(List<String> items, List<String> missing) {}

  static final String KAFKA = System.getenv().getOrDefault("ULARA_KAFKA", "localhost:9092");
  static final String PREFIX = System.getenv().getOrDefault("ULARA_PREFIX", "ulara");
  // Give each instance of the front end a partition of its own, such as its pod's ordinal.
  static final int REPLY_PARTITION = 3;
  static final Duration TIMEOUT = Duration.ofSeconds(20);
  static final ObjectMapper JSON = new ObjectMapper();
  static final ObjectMapper MESSAGE_PACK = new ObjectMapper(new MessagePackFactory());

  public static void main(String[] arguments) throws Exception {
    Map<String, Object> servers = Map.of("bootstrap.servers", KAFKA);
    var producers =
        new DefaultKafkaProducerFactory<>(servers, new StringSerializer(), new ByteArraySerializer());
    var consumers =
        new DefaultKafkaConsumerFactory<>(
            servers, new StringDeserializer(), new ByteArrayDeserializer());
    var replies =
        new ContainerProperties(new TopicPartitionOffset(PREFIX + ".replies", REPLY_PARTITION));
    // The partition is assigned by hand, so there is no group and nothing to commit.
    replies.setAckMode(ContainerProperties.AckMode.MANUAL);
    var container = new KafkaMessageListenerContainer<>(consumers, replies);
    var template = new ReplyingKafkaTemplate<>(producers, container);
    template.setReplyErrorChecker(
        reply -> {
          var error = reply.headers().lastHeader("ulara_error");
          return error == null
              ? null
              : new IllegalArgumentException(new String(error.value(), StandardCharsets.UTF_8));
        });
    template.start();
    try {
      // Until the first poll has found the partition's end, a reply could be missed.
      template.waitForAssignment(TIMEOUT);
      search(template);
    } finally {
      template.stop();
      template.destroy();
      producers.destroy();
    }
  }

  static void search(ReplyingKafkaTemplate<String, byte[], byte[]> template) throws Exception {
    var bm25 = Map.of("ranker", "bm25", "items", List.of("a", "b"));
    var dense = Map.of("ranker", "dense", "items", List.of("b", "c"));
    var both = List.of("bm25", "dense");

    var whole = request(newId(), Map.of("rankings", List.of(bm25, dense)));
    System.out.println("whole: " + ask(template, whole));

    // A ranker may publish its own part. One part with the reply's address is enough.
    var id = newId();
    template.send(request(id, Map.of("rankings", List.of(dense), "expected", both)));
    var last = request(id, Map.of("rankings", List.of(bm25), "expected", both));
    System.out.println("in parts: " + ask(template, last));

    var alone = request(newId(), Map.of("rankings", List.of(bm25), "expected", both, "deadline_ms", 80));
    System.out.println("at its deadline: " + ask(template, alone));

    try {
      ask(template, request(newId(), Map.of()));
    } catch (ExecutionException refusal) {
      System.out.println("refused: " + refusal.getCause().getMessage());
    }
  }

  static String newId() {
    return UUID.randomUUID().toString();
  }

  /** The key is the request's id, which brings all its parts to one fuser. */
  static ProducerRecord<String, byte[]> request(String id, Map<String, Object> fields)
      throws Exception {
    var message = JSON.createObjectNode().put("request_id", id);
    fields.forEach(message::putPOJO);
    return new ProducerRecord<>(PREFIX + ".requests", id, JSON.writeValueAsBytes(message));
  }

  static Fused ask(
      ReplyingKafkaTemplate<String, byte[], byte[]> template, ProducerRecord<String, byte[]> request)
      throws Exception {
    var reply = template.sendAndReceive(request, TIMEOUT).get();
    var type = new String(reply.headers().lastHeader("content-type").value(), StandardCharsets.UTF_8);
    return (type.equals("application/json") ? JSON : MESSAGE_PACK).readValue(reply.value(), Fused.class);
  }
}
