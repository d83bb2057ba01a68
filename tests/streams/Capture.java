import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileReader;
import java.io.PrintStream;
import java.util.Properties;

/** `Capture PROPERTIES OUTPUT` runs Debezium's embedded engine, and writes a line for each event of public.items. */
public class Capture {
    public static void main(String[] arguments) throws Exception {
        var properties = new Properties();
        properties.load(new FileReader(arguments[0]));
        var output = new PrintStream(arguments[1], "UTF-8");
        DebeziumEngine.create(Json.class).using(properties).notifying(event -> {
            if (event.destination().endsWith(".items")) {
                output.println(event.value());
            }
        }).using((succeeded, message, error) -> {
            System.err.println(message);
            System.exit(1);
        }).build().run();
    }
}
