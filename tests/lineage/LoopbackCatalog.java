import java.net.InetSocketAddress;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.servlet.ServletContextHandler;
import org.eclipse.jetty.servlet.ServletHolder;

/** Iceberg's reference REST catalog on 127.0.0.1. Iceberg's own launcher listens on every interface. */
public class LoopbackCatalog {
  public static void main(String[] arguments) throws Exception {
    int port = Integer.parseInt(arguments[0]);
    String database = arguments[1];
    String warehouse = arguments[2];

    JdbcCatalog catalog = new JdbcCatalog();
    catalog.setConf(new Configuration());
    // The server writes only metadata.json. For a warehouse in a bucket, it keeps those in memory.
    String io = warehouse.startsWith("gs:") ? "inmemory.InMemoryFileIO" : "hadoop.HadoopFileIO";
    catalog.initialize(
        "tests",
        Map.of(
            "uri", "jdbc:sqlite:" + database,
            "warehouse", warehouse,
            "io-impl", "org.apache.iceberg." + io,
            "jdbc.schema-version", "V1"));

    ServletContextHandler context = new ServletContextHandler();
    context.addServlet(new ServletHolder(new RESTCatalogServlet(new RESTCatalogAdapter(catalog))), "/*");
    Server server = new Server(new InetSocketAddress("127.0.0.1", port));
    server.setHandler(context);
    server.start();
    server.join();
  }
}
